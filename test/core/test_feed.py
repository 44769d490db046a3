from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import wire
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.errors import NoFrame, StaleFrame
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.tasks.question import Depth, Needs

MS, HOUR = 10**6, 3600 * 10**9
BOTH, EITHER, COLOR = Needs(Depth.REQUIRED), Needs(Depth.OPTIONAL), Needs(Depth.UNUSED)


class Feed(CameraFeed):
    """Takes and gives milliseconds."""

    def __init__(self, **settings):
        super().__init__(FeedSettings(**settings))
        self.advertised = frozenset({'color/image', 'depth/image'})

    def put(self, stream, stamp, now=None, node_time=0):
        message = wire.packed(b'', '', wire.header(stamp * MS))
        self.add(f'{stream}/image', message, (stamp if now is None else now) * MS, node_time * MS)
        return message

    def stamps(self, now, needs=BOTH, not_before=0):
        capture = self.newest(needs, now * MS, not_before * MS)
        return tuple(image and stamp_of(image) // MS for image in (capture.color, capture.depth))


def test_silence_is_no_frame_and_then_stale():
    feed = Feed()
    with pytest.raises(NoFrame, match='color/image'):
        feed.stamps(0)
    feed.put('color', 100)
    with pytest.raises(NoFrame, match='depth/image'):
        feed.stamps(100)
    feed.put('depth', 100)
    assert feed.stamps(1100) == (100, 100)
    with pytest.raises(StaleFrame, match='max_frame_age'):
        feed.stamps(1101)


def test_a_colour_image_waits_for_its_own_depth_and_does_not_take_the_last_one():
    feed = Feed()
    for stream, stamp in [('color', 100), ('depth', 100), ('color', 133)]:
        feed.put(stream, stamp)
    assert feed.stamps(134) == feed.stamps(134, EITHER) == (100, 100)
    assert feed.stamps(134, COLOR) == (133, None)
    feed.put('depth', 133, now=140)
    assert feed.stamps(141) == (133, 133)


def test_when_depth_stops_only_the_tasks_that_need_it_do():
    feed = Feed()
    feed.put('depth', 100)
    for stamp in range(100, 1500, 33):
        feed.put('color', stamp)
    with pytest.raises(StaleFrame, match='depth/image'):
        feed.stamps(1500)
    color, depth = feed.stamps(1500, EITHER)
    assert color > 1350 and depth is None


def test_streams_too_far_apart_are_refused_with_their_offset():
    feed = Feed()
    feed.put('color', 1000)
    feed.put('depth', 1250, now=1000)
    with pytest.raises(NoFrame, match=r'\+0\.250 s'):
        feed.stamps(1000)


def test_zero_stamps_pair_by_arrival():
    feed = Feed()
    feed.put('depth', 0, now=10)
    color, depth = feed.put('color', 0, now=500), feed.put('depth', 0, now=505)
    feed.put('depth', 0, now=600)
    capture = feed.newest(BOTH, 600 * MS)
    assert capture.color is color and capture.depth is depth


@pytest.mark.parametrize('order', [('color', 'depth'), ('depth', 'color')])
def test_every_lap_of_a_looping_bag_pairs_fully(order):
    feed = Feed()
    for step in range(90):
        stamp, now = 5000 + 33 * (step % 30), 33 * step
        sent = {stream: feed.put(stream, stamp, now + i) for i, stream in enumerate(order)}
        capture = feed.newest(BOTH, (now + 2) * MS)
        assert capture.color is sent['color'] and capture.depth is sent['depth']


@pytest.mark.parametrize('offset', [5 * HOUR // MS, -5 * HOUR // MS, None])
def test_not_before_holds_when_the_camera_s_clock_is_wrong(offset):
    feed, start = Feed(), 10 * HOUR // MS

    def shoot(time):
        stamp = 0 if offset is None else time + offset
        feed.put('color', stamp, now=time, node_time=time)
        return stamp

    shoot(start)
    with pytest.raises(NoFrame, match='not_before'):
        feed.stamps(start + 10, COLOR, not_before=start + 10)
    stamp = shoot(start + 33)
    assert feed.stamps(start + 40, COLOR, not_before=start + 10) == (stamp, None)
    if offset:
        assert feed.stamps(start + 40, COLOR, not_before=stamp) == (stamp, None)
        with pytest.raises(NoFrame, match='not_before'):
            feed.stamps(start + 40, COLOR, not_before=stamp + 1)


@pytest.mark.parametrize('lead', [300, 2000, 50_000])
def test_a_clock_that_is_a_little_ahead_passes_no_old_frame(lead):
    feed = Feed()
    feed.put('color', 5000 + lead, now=5000, node_time=5000)
    with pytest.raises(NoFrame, match=rf'not_before.*\+{lead / 1000:.3f} s'):
        feed.stamps(5250, COLOR, not_before=5000 + lead - 50)


def test_a_frozen_picture_is_never_new():
    feed = Feed()
    for time in range(5000, 15000, 500):
        feed.put('color', 5000, now=time, node_time=time)
    with pytest.raises(StaleFrame, match='frozen'):
        feed.stamps(14500, COLOR, not_before=14000)


def test_a_late_image_counts_from_its_stamp_not_its_arrival():
    feed = Feed()
    feed.put('color', 5000, now=5400, node_time=5400)
    with pytest.raises(NoFrame, match='not_before'):
        feed.stamps(5400, COLOR, not_before=5200)


@given(
    st.lists(
        st.tuples(st.sampled_from(['color', 'depth']), st.integers(-300, 120), st.integers(0, 500)),
        max_size=60,
    )
)
def test_no_sequence_gives_a_pair_that_is_skewed_or_stale(events):
    feed, arrivals, stamp, now = Feed(), {}, 50_000, 0
    for stream, advance, pause in events:
        stamp, now = stamp + advance, now + pause
        message = feed.put(stream, stamp, now)
        arrivals[id(message)] = now, message
        for needs in (BOTH, EITHER):
            try:
                capture = feed.newest(needs, (now + 150) * MS)
            except (NoFrame, StaleFrame):
                continue
            images = [image for image in (capture.color, capture.depth) if image]
            assert abs(stamp_of(images[0]) - stamp_of(images[-1])) <= 50 * MS
            assert all(now + 150 - arrivals[id(image)][0] <= 1000 for image in images)


@given(
    st.sampled_from([33, 66, 100]), st.integers(-16, 16), st.sets(st.integers(0, 25), max_size=6)
)
def test_unequal_rates_and_drops_still_give_a_close_pair(depth_period, offset, dropped):
    feed = Feed()
    events = [(1000 + 33 * n, 'color') for n in range(30) if n not in dropped]
    events += [(time + offset, 'depth') for time in range(1000, 2000, depth_period)]
    for stamp, stream in sorted(events):
        feed.put(stream, stamp)
    color, depth = feed.stamps(2020)
    assert abs(color - depth) <= 50 and color > 1850


MASKED = replace(BOTH, ignore=True)


def filled(stamps, masks):
    feed = Feed()
    for stamp in stamps:
        feed.put('color', stamp)
        feed.put('depth', stamp)
        if stamp in masks:
            feed.put('ignore', stamp)
    return feed


def test_a_search_waits_for_its_frame_s_own_ignore_mask():
    assert filled([100, 133], []).stamps(134, MASKED) == (133, 133)
    feed = filled([67, 100, 133], [67, 100])
    assert feed.stamps(134, MASKED) == (100, 100) and feed.stamps(134) == (133, 133)
    with pytest.raises(NoFrame, match='not_before'):
        feed.stamps(134, MASKED, not_before=120)
    both = feed.choose([BOTH, replace(EITHER, ignore=True)], 134 * MS, 0).capture
    assert stamp_of(both.ignore) == stamp_of(both.depth) == 100 * MS
    mask = feed.put('ignore', 133, now=150)
    assert feed.newest(MASKED, 151 * MS).ignore is mask


def test_a_self_filter_that_stops_or_never_starts_stops_only_the_searches():
    feed = filled(range(100, 1500, 100), [100])
    with pytest.raises(StaleFrame, match=r'ignore/image is -1\.300 s'):
        feed.stamps(1400, MASKED)
    assert 'self-filter' in feed.newest(BOTH, 1400 * MS).ignore_fault
    feed = filled([100], [])
    feed.expects_masks = True
    with pytest.raises(NoFrame, match='no ignore mask has come'):
        feed.stamps(100, MASKED)

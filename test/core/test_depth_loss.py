"""When a task that can hallucinate does so, and when it goes back to depth."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import wire
from support.bags import disc_frames, write_bag
from support.pictures import make_frame, save_frame
from support.tasks import make_hallucinating_task
from triathlon_ros import Box, Toolbox
from triathlon_ros.camera.capture import Capture
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.errors import BadFrame, MissingDepth, NoFrame, StaleFrame
from triathlon_ros.tasks.question import Depth, Needs
from triathlon_ros.tasks.task_file import write_task

MS, PREFERRED, FRAME = 10**6, Needs(Depth.PREFERRED), make_frame()


@pytest.fixture(scope='module')
def file(backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp('hallucinating') / 'object.safetensors'
    write_task(make_hallucinating_task(backbone, 'object'), path)
    return path


@pytest.fixture(scope='module')
def toolbox(file):
    return Toolbox(file, 'cpu')


def with_depth_at(period, delay, missing, until=3000):
    """For each 10 ms after the first second, whether a request would get depth."""
    feed, events = CameraFeed(FeedSettings(max_skew=0.01)), []
    feed.advertised = frozenset({'color/image', 'depth/image'})
    for stamp in range(period, until, period):
        events += [(stamp, 'color/image', stamp)]
        events += [(stamp + delay, 'depth/image', stamp)] * (not missing(stamp))
    results = {}
    for now, name, stamp in sorted([*events, *((t, 'request', 0) for t in range(1000, until, 10))]):
        if name == 'request':
            results[now] = feed.newest(PREFERRED, now * MS).depth is not None
        else:
            feed.add(name, wire.packed(b'', '', wire.header(stamp * MS)), now * MS)
    return results


@given(st.sampled_from([17, 33, 67, 100, 167, 200]), st.integers(-15, 90))
def test_one_dropped_depth_frame_changes_nothing(period, delay):
    assert all(
        with_depth_at(period, delay, lambda stamp: stamp == 1500 // period * period).values()
    )


@given(st.sampled_from([17, 33, 67, 100]), st.integers(-15, 90))
def test_lost_depth_is_noticed_within_half_a_second_and_taken_again_at_once(period, delay):
    results = with_depth_at(period, delay, lambda stamp: 1200 <= stamp < 2400)
    assert all(
        has for now, has in results.items() if now < 1200 or now > 2400 + period + max(delay, 0)
    )
    assert not any(has for now, has in results.items() if 1650 <= now < 2380)


def test_depth_that_is_steadily_late_is_still_used():
    assert all(with_depth_at(33, 400, lambda stamp: False).values())


def test_a_first_image_waits_only_for_depth_that_has_a_publisher():
    feed = CameraFeed(FeedSettings())
    feed.add('color/image', wire.color_message(FRAME), 0)
    assert 'nothing publishes on depth/image' in feed.newest(PREFERRED, 0).no_depth
    feed.advertised = frozenset({'depth/image'})
    with pytest.raises(NoFrame, match='waiting for its depth'):
        feed.newest(PREFERRED, 100 * MS)
    assert 'no image has come' in feed.newest(PREFERRED, 210 * MS).no_depth
    with pytest.raises(StaleFrame, match='color/image'):
        feed.newest(PREFERRED, 1100 * MS)


def test_only_a_box_without_depth_is_hallucinated(toolbox):
    depth = FRAME.depth.copy()
    depth[:, :80] = 0
    frame, glass, wood = replace(FRAME, depth=depth), Box(10, 20, 50, 50), Box(100, 20, 50, 50)
    assert toolbox.classify_object(frame, wood).modality == 'rgbd'
    answer = toolbox.classify_object(frame, glass)
    assert answer.modality == 'hallucinated' and '0% of the depth' in answer.depth_fault
    assert answer.hypotheses == toolbox.ask('object', FRAME, glass, 'hallucinated').hypotheses
    with pytest.raises(MissingDepth):
        toolbox.ask('object', frame, glass, 'rgbd')


def test_unaligned_depth_is_left_out_with_the_cause(toolbox):
    other_camera = wire.depth_message(replace(FRAME, frame_id='infrared'))
    frame = Capture(wire.color_message(FRAME), other_camera).frame()
    answer = toolbox.classify_object(frame)
    assert answer.modality == 'hallucinated' and 'not aligned' in answer.depth_fault
    with pytest.raises(BadFrame, match='not aligned'):
        toolbox.ask('object', frame, modality='rgbd')


def test_predict_and_replay_do_the_same(cli, file, tmp_path):
    save_frame(FRAME, tmp_path / 'color.png')
    assert 'depth is hallucinated' in cli('predict', file, tmp_path / 'color.png')[1]
    assert 'needs depth' in cli('predict', file, tmp_path / 'color.png', '--modality', 'rgbd')[2]
    moments = [wire.camera(frame) for frame in disc_frames()]
    del moments[2]['depth/image']
    words = 'replay', write_bag(tmp_path / 'bag', moments), '--tasks', file

    def modalities(*more):
        return [json.loads(line).get('modality') for line in cli(*words, *more)[1].splitlines()]

    assert modalities() == ['rgbd', 'rgbd', 'hallucinated', 'rgbd']
    assert modalities('--modality', 'rgbd') == ['rgbd', 'rgbd', None, 'rgbd']
    assert modalities('--modality', 'hallucinated') == ['hallucinated'] * 4

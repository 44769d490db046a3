"""Run tasks over a bag, with the node's rules for pairing and alignment."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from triathlon_ros.camera.bag import CameraBag
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.frames.pairing import Arrival
from triathlon_ros.frames.stamps import SECOND, stamp_of

# How long after a colour image its depth may have been recorded.
LOOK_AHEAD = SECOND // 2
HISTORY = 128


def color_images(bag: CameraBag, settings: FeedSettings) -> Iterator[tuple[Arrival, CameraFeed]]:
    """Each colour image, with the feed as it is once that image's depth has had time to come.

    In a bag without a picture, each depth image takes that place.
    """
    lead = 'color/image' if 'color/image' in bag.topics else 'depth/image'
    feed = CameraFeed(settings, HISTORY)
    feed.advertised = frozenset(bag.topics)
    for name in ('color/camera_info', 'depth/camera_info'):
        # The first CameraInfo holds for the images recorded before it too.
        for _, time, info in bag.messages(name):
            feed.add(name, info, time)
            break

    waiting: deque[Arrival] = deque()
    last: dict[str, tuple[int, object]] = {}
    for name, time, message in bag.messages():
        # A jump in time or a new resolution outdates what the waiting images depend on.
        stamp, size = stamp_of(message), getattr(message, 'width', None)
        last_stamp, last_size = last.get(name, (stamp, size))
        restarted = stamp < last_stamp or size != last_size
        last[name] = stamp, size
        while waiting:
            oldest = waiting[0]
            is_from_before = abs(oldest.stamp - last_stamp) <= abs(oldest.stamp - stamp)
            is_outdated = restarted and (is_from_before or name == lead)
            if not is_outdated and time - oldest.arrived <= LOOK_AHEAD:
                break
            yield waiting.popleft(), feed
        arrival = feed.add(name, message, time)
        if name == lead:
            waiting.append(arrival)
    for color in waiting:
        yield color, feed

"""Read a camera from a ROS 1 or ROS 2 bag, without ROS, and pair its images by the node's rules."""

from __future__ import annotations

import math
import re
import struct
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import zstandard
from rosbags.typesys import Stores, get_typestore

from triathlon_ros.camera.bag_files import Record, Recording
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.camera.pairing import Arrival
from triathlon_ros.camera.topics import IGNORE, IMAGE_TYPES, INFO_TYPE, choose_topics
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.decoding import decode_depth, encoding_of, is_compressed
from triathlon_ros.frames.frame import SECOND, Message, stamp_of

# Where librealsense keeps a sensor's options: in files of version 2, and in later ones.
UNIT_TOPIC = re.compile(r'(/device_\d+/sensor_\d+/)(property|option/Depth[ _]Units/value)')
# How long after a colour image its depth may have been recorded.
LOOK_AHEAD = SECOND // 2
HISTORY = 128  # images of each stream that are kept for pairing


class CameraBag:
    """`topics` and `first_images` are by input. The optional arguments name topics to use."""

    def __init__(
        self,
        path: Path,
        color: str | None = None,
        depth: str | None = None,
        ignore: str | None = None,
    ) -> None:
        self._path, self._recording = path, Recording(path)
        self._is_ros1 = self._recording.files[0].is_ros1
        # The standard definitions serve: Humble's bags carry none, and a cut bag may have lost its.
        self._store = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.ROS2_HUMBLE)
        self._undecodable: set[tuple[str, int]] = set()
        types = self._recording.types
        self._depth_units = self._read_depth_units()
        images: dict[str, Message] = {}
        for topic in (topic for topic, kind in types.items() if kind in IMAGE_TYPES):
            for _, image in islice(self._decoded([topic]), 1):
                images[topic] = image
        infos = {topic for topic, kind in types.items() if kind == INFO_TYPE}
        if ignore and ignore not in images:
            raise BadData(f'there are no images on {ignore}, only on {", ".join(images) or "none"}')
        masks = {t: images.pop(t) for t in [*images] if t == ignore or t.endswith(IGNORE)}
        self.topics: dict[str, str] = {}
        try:
            self.topics = choose_topics(images, infos, color, depth, needs_color=False)
        except BadData as error:
            if not self.loss:
                raise
            raise BadData(f'{error}. {self.loss}; copy or record it again') from None
        self.first_images = {name: images[t] for name, t in self.topics.items() if t in images}
        # Of several cameras' masks, the one in this camera's frame.
        own = {image.header.frame_id for image in self.first_images.values()}
        if masks:
            self.topics[IGNORE] = ignore or min(
                masks, key=lambda t: masks[t].header.frame_id not in own
            )

    @property
    def loss(self) -> str:
        """What the bag lacks, in one line; empty if nothing. It is complete once all is read."""
        recording, undecodable = self._recording, Counter(t for t, _ in self._undecodable)
        faults, counts = list(recording.faults), []
        if undecodable:
            faults.append(f"{undecodable.total()} messages can't be decoded")
        for topic in self.topics.values():
            read, expected = recording.counts[topic] - undecodable[topic], recording.expected[topic]
            if read < expected:
                counts.append(f'{expected - read} of {expected} messages on {topic} are lost')
        if faults and not recording.expected and self.topics:
            kind = 'colour' if 'color/image' in self.topics else 'depth'
            read = recording.counts[self.topics.get('color/image') or self.topics['depth/image']]
            counts.append(f'{read} {kind} images are left, and nothing says how many there were')
        return (
            f'{self._path} is incomplete: {"; ".join(faults + counts)}' if faults or counts else ''
        )

    def messages(self, *inputs: str) -> Iterator[tuple[str, int, Message]]:
        """Each message's input, the time it was recorded, and itself; of `inputs`, or of all."""
        topics = {name: t for name, t in self.topics.items() if name in (inputs or self.topics)}
        for record, message in self._decoded(topics.values()):
            for name in (name for name in topics if topics[name] == record.topic):
                yield name, record.time, message

    def _decoded(self, topics: Collection[str]) -> Iterator[tuple[Record, Message]]:
        for file in (file for file in self._recording.files if file.counts.keys() & topics):
            for record in file.records(topics):
                try:
                    message, unit = self._deserialized(record)
                except Exception:  # rosbags has no one error for bytes that are no message.
                    self._undecodable.add((record.topic, record.time))
                    continue
                if record.type in IMAGE_TYPES and encoding_of(message) in ('mono16', '16UC1'):
                    message = self._in_metres(message, unit or self._depth_unit_at(record))
                yield record, message

    def _deserialized(self, record: Record) -> tuple[Message, float]:
        """With the depth unit that newer RealSense bags append to an image; 0 if there is none."""
        data = record.data
        if not self._is_ros1:
            if data.startswith(zstandard.FRAME_HEADER):
                data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
            return self._store.deserialize_cdr(data, record.type), 0
        if record.topic.startswith('/device_') and record.type in IMAGE_TYPES:
            with suppress(Exception):
                image = self._store.deserialize_ros1(data[:-4], record.type)
                return image, struct.unpack('<f', data[-4:])[0]
        return self._store.deserialize_ros1(data, record.type), 0

    def _read_depth_units(self) -> list[tuple[str, int, float]]:
        """Each time that a RealSense's unit was set: the sensor's prefix, the time, and metres."""
        sensors = {t: m[1] for t in self._recording.types if (m := UNIT_TOPIC.fullmatch(t))}
        return [
            (sensors[record.topic], record.time, float(each.value if is_property else each.data))
            for record, each in self._decoded(sensors)
            if not (is_property := hasattr(each, 'key')) or each.key == 'Depth Units'
        ]

    def _depth_unit_at(self, record: Record) -> float:
        """The one that was set last; before that, the first; 0 if there is none."""
        current = 0.0
        for sensor, time, unit in self._depth_units:
            if record.topic.startswith(sensor) and (time <= record.time or not current):
                current = unit
        return current

    def _in_metres(self, image: Message, unit: float) -> Message:
        """ROS takes 16 bits for millimetres, so depth in any other unit becomes floats."""
        if not unit or (math.isclose(unit, 0.001, rel_tol=1e-5) and not is_compressed(image)):
            return image
        try:
            depth = (decode_depth(image) * (1000 * unit)).astype('<f4')
        except BadInput:
            return image  # It is refused again, with the cause, when it is needed.
        height, width = depth.shape
        pixels = depth.ravel().view(np.uint8)
        image_type = self._store.types['sensor_msgs/msg/Image']
        return image_type(image.header, height, width, '32FC1', 0, 4 * width, pixels)


def color_images(bag: CameraBag, settings: FeedSettings) -> Iterator[tuple[Arrival, CameraFeed]]:
    """Each colour image, with the feed as it is once that image's depth has had time to come.

    In a bag without a picture, each depth image takes that place.
    """
    lead = 'color/image' if 'color/image' in bag.topics else 'depth/image'
    feed = CameraFeed(settings, HISTORY)
    feed.advertised, feed.expects_masks = frozenset(bag.topics), IGNORE in bag.topics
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

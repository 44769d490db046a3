"""Read a camera from a ROS 1 or ROS 2 bag, without ROS."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from triathlon_ros.camera.survey import IMAGE_TYPES, INFO_TYPE, choose_topics
from triathlon_ros.errors import BadData
from triathlon_ros.frames.decoding import Message


class CameraBag:
    def __init__(self, path: Path, color: str | None = None, depth: str | None = None) -> None:
        self._path = path.parent if path.name == 'metadata.yaml' else path
        images: dict[str, Message] = {}
        with self._reader() as reader:
            used = [c for c in reader.connections if c.msgcount]
            for connection in (c for c in used if c.msgtype in IMAGE_TYPES):
                for _, _, data in reader.messages([connection]):
                    images[connection.topic] = reader.deserialize(data, connection.msgtype)
                    break
            infos = {c.topic for c in used if c.msgtype == INFO_TYPE}
        self.topics = choose_topics(images, infos, color, depth)
        self.first_images = {name: images[t] for name, t in self.topics.items() if t in images}

    def messages(self, *inputs: str) -> Iterator[tuple[str, int, Message]]:
        """Each message's input, the time it was recorded, and itself; of `inputs`, or of all."""
        topics = {name: t for name, t in self.topics.items() if name in (inputs or self.topics)}
        if not topics:
            return
        with self._reader() as reader:
            connections = [c for c in reader.connections if c.topic in topics.values()]
            for connection, time, data in reader.messages(connections):
                message = reader.deserialize(data, connection.msgtype)
                for name in (name for name in topics if topics[name] == connection.topic):
                    yield name, time, message

    @contextmanager
    def _reader(self) -> Iterator[AnyReader]:
        if not self._path.exists():
            raise BadData(f'{self._path} does not exist')
        # Humble's bags don't carry their message definitions.
        types = get_typestore(Stores.ROS2_HUMBLE)
        try:
            with AnyReader([self._path], default_typestore=types) as reader:
                yield reader
        except Exception as error:  # Each storage format fails in its own library's way.
            raise BadData(f"{self._path} can't be read as a bag: {error}") from None

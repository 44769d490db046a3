"""The files of a recording, finished or not, and what each still holds."""

from __future__ import annotations

import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
import zstandard
from rosbags import rosbag1, rosbag2

from triathlon_ros.camera.bag_salvage import McapScanner, Record, Ros1Scanner, SqliteScanner
from triathlon_ros.errors import BadData

FORMATS: dict[str, tuple[Any, Any]] = {
    '.bag': (rosbag1.Reader, Ros1Scanner),
    '.mcap': (rosbag2.Reader, McapScanner),
    '.db3': (rosbag2.Reader, SqliteScanner),
}
FILE_NAME = re.compile(
    r'(?P<series>.*?)(_(?P<number>0|[1-9]\d{0,2}))?(?P<format>\.bag|\.mcap|\.db3)(\.active|\.zstd)?'
)
# Damage that zeroes the start of one record has mostly zeroed the end of the one before it.
TORN_END = bytes(1024)


class BagFile:
    """Reads the whole file once, because an index says nothing of damage to the rest."""

    def __init__(self, path: Path, suffix: str) -> None:
        self.name, self.is_ros1 = path.name, suffix == '.bag'
        self._path = self._decompressed(path) if path.suffix == '.zstd' else path
        self._reader, scanner = FORMATS[suffix]
        self._scanner = scanner(self._path)
        self.types: dict[str, str] = {}
        self.indexed: Counter[str] | None = None
        with suppress(Exception), self._reader(self._path) as reader:
            self.indexed = Counter()
            for connection in reader.connections:
                self.indexed[connection.topic] += connection.msgcount
        self._survey()
        if self._gaps:
            self._survey()  # With the topics that only the file's end has named.
        self._is_whole = not self._gaps and self.counts == self.indexed

    @property
    def fault(self) -> str:
        if self._is_whole:
            return ''
        state = 'is damaged' if self._gaps and self.indexed else 'is unfinished or cut short'
        lost = f" ({sum(self._gaps):,} bytes can't be read)" if any(self._gaps) else ''
        return f'{self.name} {state}{lost}'

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        if not self._is_whole:
            yield from (record for record in self._salvaged([]) if record.topic in topics)
            return
        with self._reader(self._path) as reader:
            if connections := [each for each in reader.connections if each.topic in topics]:
                for connection, time, data in reader.messages(connections):
                    yield Record(connection.topic, connection.msgtype, time, data)

    def _survey(self) -> None:
        self.counts: Counter[str] = Counter()
        self._gaps: list[int] = []
        for record in self._salvaged(self._gaps):
            self.counts[record.topic] += 1
            self.types[record.topic] = record.type

    def _salvaged(self, gaps: list[int]) -> Iterator[Record]:
        held = None
        for found in self._scanner.scan():
            is_gap = isinstance(found, int)
            if held and not (is_gap and held.data.endswith(TORN_END)):
                yield held
            held = None if is_gap else found
            if is_gap:
                gaps.append(found)
        if held:
            yield held

    def _decompressed(self, path: Path) -> Path:
        folder = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, folder)
        # What is then missing at its end shows like any other cut.
        with (
            path.open('rb') as packed,
            (folder / path.stem).open('wb') as plain,
            suppress(zstandard.ZstdError),
        ):
            zstandard.ZstdDecompressor().copy_stream(packed, plain)
        return folder / path.stem


class Recording:
    """A file, or a folder's files in order. `expected` counts messages by topic, if it's known."""

    def __init__(self, path: Path) -> None:
        if path.name == 'metadata.yaml':
            path = path.parent
        if not path.exists():
            raise BadData(f'{path} does not exist')
        folder = path if path.is_dir() else path.parent
        listed, self.expected = _metadata(path)
        present = _parts(
            sorted(each.name for each in path.iterdir()) if path == folder else [path.name]
        )
        if listed:
            series = {key[0] for key in listed}
            present = {key: name for key, name in present.items() if key[0] in series}
        elif len({key[0] for key in present}) > 1:
            raise BadData(f'{path} holds several recordings; name one of its files')
        elif path == folder and len(present) > 1:
            name, last, suffix = max(present)
            listed = _parts([f'{name}_{number}{suffix}' for number in range(last)])
        if not present:
            raise BadData(f"{path} can't be read as a bag: there is no .mcap, .db3 or .bag file")
        self.files = [BagFile(folder / name, key[2]) for key, name in sorted(present.items())]
        missing = [f'{name} is missing' for key, name in listed.items() if key not in present]
        self.faults = missing + [file.fault for file in self.files if file.fault]
        self.counts = sum((file.counts for file in self.files), Counter())
        self.types = {topic: kind for file in self.files for topic, kind in file.types.items()}
        if not self.expected and not missing and all(file.indexed for file in self.files):
            self.expected = sum((Counter(file.indexed) for file in self.files), Counter())


def _parts(names: list[str]) -> dict[tuple[str, int, str], str]:
    """By series, number and format. A file wins over its compressed copy, which may be partial."""
    matches = filter(None, map(FILE_NAME.fullmatch, reversed(names)))
    return {(m['series'], int(m['number'] or -1), m['format']): m.string for m in matches}


def _metadata(folder: Path) -> tuple[dict[tuple[str, int, str], str], Counter[str]]:
    """The files and message counts in metadata.yaml, which only a finished recording has whole."""
    try:
        text = (folder / 'metadata.yaml').read_bytes()
        facts = yaml.safe_load(text)['rosbag2_bagfile_information']
        topics = facts['topics_with_message_count']
        counts = Counter({t['topic_metadata']['name']: t['message_count'] for t in topics})
        return _parts([Path(name).name for name in facts['relative_file_paths']]), +counts
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return {}, Counter()

"""The files of a recording, finished or not, and what each still holds."""

from __future__ import annotations

import io
import mmap
import re
import shutil
import sqlite3
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml
import zstandard
from mcap import records as mcap
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.stream_reader import MAGIC_SIZE, get_chunk_data_stream
from rosbags import rosbag1, rosbag2
from rosbags.rosbag1 import reader as ros1
from rosbags.typesys.msg import normalize_msgtype

from triathlon_ros.errors import BadData

# How a chunk begins, which is where reading resumes.
ROS1_CHUNK = re.compile(rb'[\x28\x29]\0{3}.\0{3}(op=\x05|compression=)', re.DOTALL)
MCAP_CHUNK = re.compile(
    rb'\x06.{4}\0{4}.{28}(\0{4}|\x04\0{3}zstd|\x03\0{3}lz4).{4}\0{4}', re.DOTALL
)
# Only where there are no chunks: compressed data has pieces that look like a message too.
MCAP_MESSAGE = re.compile(rb'\x05.{4}\0{4}.{22}\0\x01\0\0', re.DOTALL)
MAX_RECORD, CHUNK_HEADER = 2**31, 40
# A database that is cut short doesn't say where its rows ended.
MAX_BAD_ROWS = 20_000
FILE_NAME = re.compile(
    r'(?P<series>.*?)(_(?P<number>0|[1-9]\d{0,2}))?(?P<format>\.bag|\.mcap|\.db3)(\.active|\.zstd)?'
)
# Damage that zeroes the start of one record has mostly zeroed the end of the one before it.
TORN_END = bytes(1024)


class Record(NamedTuple):
    topic: str
    type: str
    time: int
    data: bytes


# Each record, and in the place of what can't be read, its bytes; 0 if they are unknown.
Scan = Iterator[Record | int]
Read = Callable[[Any], Iterable[Record | int]]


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
        self.files = [_BagFile(folder / name, key[2]) for key, name in sorted(present.items())]
        missing = [f'{name} is missing' for key, name in listed.items() if key not in present]
        self.faults = missing + [file.fault for file in self.files if file.fault]
        self.counts = sum((file.counts for file in self.files), Counter())
        self.types = {topic: kind for file in self.files for topic, kind in file.types.items()}
        if not self.expected and not missing and all(file.indexed for file in self.files):
            self.expected = sum((Counter(file.indexed) for file in self.files), Counter())


class _BagFile:
    """Reads the whole file once, because an index says nothing of damage to the rest."""

    def __init__(self, path: Path, suffix: str) -> None:
        self.name, self.is_ros1 = path.name, suffix == '.bag'
        self._path = self._decompressed(path) if path.suffix == '.zstd' else path
        self._reader: Any = rosbag1.Reader if self.is_ros1 else rosbag2.Reader
        self._scan = partial(_scan, self._path, suffix, _Channels())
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
        """Each record is held back until it is known that no gap has torn its end."""
        held: Record | None = None
        for found in self._scan():
            if held and not (isinstance(found, int) and held.data.endswith(TORN_END)):
                yield held
            held = None if isinstance(found, int) else found
            if isinstance(found, int):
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


@dataclass
class _Channels:
    """These outlast a scan: the copy at the file's end serves the next, if the first is lost."""

    by_id: dict[int, tuple[str, str]] = field(default_factory=dict)  # topic and message type
    schemas: dict[int, str] = field(default_factory=dict)  # MCAP's message types, by id


def _scan(path: Path, suffix: str, known: _Channels) -> Scan:
    if suffix == '.bag':
        return _walk_file(path, len(b'#ROSBAG V2.0\n'), partial(_read_ros1, known), ROS1_CHUNK)
    if suffix == '.mcap':
        return _walk_file(path, MAGIC_SIZE, partial(_read_mcap, known), MCAP_CHUNK, MCAP_MESSAGE)
    return _scan_sqlite(path)


def _walk_file(path: Path, start: int, read: Read, *beginnings: re.Pattern[bytes]) -> Scan:
    if path.stat().st_size > start:
        with path.open('rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            data.seek(start)
            yield from _walk(data, data, read, *beginnings)


def _walk(source: Any, data: bytes | mmap.mmap, read: Read, *beginnings: re.Pattern[bytes]) -> Scan:
    """Record after record. After damage, it resumes at the next match of one of `beginnings`."""
    while (start := source.tell()) < len(data):
        try:
            found = read(source)
        except Exception:  # Each library, and each decompressor, fails in its own way.
            beginning = next((each for each in beginnings if each.search(data)), beginnings[0])
            resumed = beginning.search(data, start + 1)
            source.seek(resumed.start() if resumed else len(data))
            found = [source.tell() - start]
        yield from found


def _read_ros1(known: _Channels, source: Any) -> Iterable[Record | int]:
    header = ros1.Header.read(source)
    kind, size = ros1.RecordType(header.get_uint8('op')), ros1.read_uint32(source)
    if kind == ros1.RecordType.CHUNK and header.get_string('compression') == 'none':
        return []  # Its records follow, even if it was never closed.
    if kind == ros1.RecordType.CONNECTION:
        source.seek(-4, io.SEEK_CUR)
        name = normalize_msgtype(ros1.Header.read(source).get_string('type'))
        topic = ros1.normalize(header.get_string('topic'))
        known.by_id[header.get_uint32('conn')] = topic, name
        return []
    data = ros1.read_bytes(source, size)
    if kind == ros1.RecordType.CHUNK:
        data = ros1.decompressors[header.get_string('compression')](data)
        return _walk(io.BytesIO(data), data, partial(_read_ros1, known), ROS1_CHUNK)
    if kind == ros1.RecordType.MSGDATA:
        channel = known.by_id.get(header.get_uint32('conn'))
        return [Record(*channel, header.get_time('time'), data) if channel else size]
    return []


def _read_mcap(known: _Channels, source: Any) -> Iterable[Record | int]:
    stream = ReadDataStream(source)
    kind, size = stream.read1(), stream.read8()
    if not kind or size > MAX_RECORD:
        raise ValueError('no record')
    body = source.read(size + MAGIC_SIZE * (kind == Opcode.FOOTER))
    stream, is_cut = ReadDataStream(io.BytesIO(body)), len(body) < size
    if kind == Opcode.CHUNK:
        record = mcap.Chunk.read(stream)
        if not record.compression and record.uncompressed_size != size - CHUNK_HEADER:
            raise ValueError('no chunk')
        chunk, length = get_chunk_data_stream(record, validate_crc=not is_cut)
        data = chunk.read(length)
        return _walk(io.BytesIO(data), data, partial(_read_mcap, known), MCAP_MESSAGE)
    if is_cut:
        raise ValueError('no whole record')
    if kind == Opcode.SCHEMA:
        schema = mcap.Schema.read(stream)
        known.schemas[schema.id] = schema.name
    elif kind == Opcode.CHANNEL:
        channel = mcap.Channel.read(stream)
        known.by_id[channel.id] = channel.topic, known.schemas.get(channel.schema_id, '')
    elif kind == Opcode.MESSAGE:
        message = mcap.Message.read(stream, size)
        named = known.by_id.get(message.channel_id)
        return [Record(*named, message.log_time, message.data) if named else size]
    return []


def _scan_sqlite(path: Path) -> Scan:
    # A recorder that was killed leaves its last rows in the log, which `immutable` ignores.
    log = Path(f'{path}-wal')
    has_log = log.is_file() and log.stat().st_size > 0
    uri = f'{path.resolve().as_uri()}?{"mode=ro" if has_log else "immutable=1"}'
    query = (
        'SELECT messages.id, name, type, timestamp, data FROM messages CROSS JOIN topics '
        'WHERE topics.id = topic_id AND messages.id > ? ORDER BY messages.id LIMIT 1'
    )
    with closing(sqlite3.connect(uri, uri=True, timeout=0)) as database:
        # Otherwise SQLite refuses a file that is shorter than its header says.
        database.execute('PRAGMA writable_schema = ON')
        last, failures = 0, 0
        while failures < MAX_BAD_ROWS:
            try:
                row = database.execute(query, [last]).fetchone()
            except sqlite3.DatabaseError:
                last, failures = last + 1, failures + 1
                yield 0
                continue
            if row is None:
                return
            last, failures = row[0], 0
            yield Record(*row[1:]) if isinstance(row[-1], bytes) else 0

"""The teach folder on disk, where each view is a folder of its own.

    ROOT/TASK/LABEL/view_TIME/            a taught view: view.json, color.jpg, depth.png, crop.jpg
                                          and for a scan, mask.png
    ROOT/TASK/LABEL/take_NNN/view_TIME/   a view from `triathlon record`
    ROOT/TASK/.forgotten/                 labels that were forgotten
    ROOT/.writing/                        a view that is not yet whole

Each change is one rename, so a crash leaves it made or not made. No file is ever rewritten, and
there is no index, so several nodes can share a folder.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

import cv2
import msgspec
import numpy as np

from triathlon_ros.errors import BadData, BadInput, Busy, TriathlonError
from triathlon_ros.frames.crop import color_inside, depth_inside
from triathlon_ros.frames.files import read_color, read_depth, to_millimetres
from triathlon_ros.frames.frame import Box, Frame, Intrinsics, Point
from triathlon_ros.frames.transforms import Quaternion
from triathlon_ros.names import checked_name, keyword

VIEW, TAKE = 'view_', 'take_'  # how the names of their folders begin
INFO, COLOR, DEPTH = 'view.json', 'color.jpg', 'depth.png'
CROP, CROP_DEPTH, MASK = 'crop.jpg', 'crop_depth.png', 'mask.png'
WRITING, FORGOTTEN = '.writing', '.forgotten'
JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)
LOCK_TIMEOUT = 3.0  # seconds
MAX_NAME_BYTES = 255
# What a folder's name can't hold on some disk that the views may be copied to, and the escape.
RESERVED = '/\\:*?"<>|%'


class Placing(msgspec.Struct, frozen=True):
    """Where a scanned model is in a view's camera frame."""

    scan: str  # the same in all views that share the model's frame
    orientation: Quaternion
    origin: Point
    support: Point  # its points p have `support` . p = 1; zeros if there is none


class ViewInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal['object', 'scene', 'pose']
    box: Box
    intrinsics: Intrinsics | None
    extends_file: bool  # it was taught to a task that came from a file
    sizes: dict[str, int]  # bytes, by picture, to notice one that is cut short without decoding it
    is_recorded: bool = False  # by `triathlon record`, so it has not passed a lesson's checks
    placing: Placing | None = None  # of kind pose


@dataclass(frozen=True, eq=False)
class StoredView:
    path: Path
    info: ViewInfo

    @classmethod
    def read(cls, path: Path) -> StoredView:
        name = INFO
        try:
            info = msgspec.json.decode((path / INFO).read_bytes(), type=ViewInfo)
            for name in (COLOR, DEPTH, MASK):
                if name in info.sizes and (path / name).stat().st_size != info.sizes[name]:
                    raise ValueError('its size has changed')
        except OSError as error:
            raise BadData(f"{path / name} can't be read: {error.strerror}") from None
        except (ValueError, msgspec.MsgspecError, BadInput) as error:
            raise BadData(f'{path / name} is damaged: {error}') from None
        return cls(path, info)

    @property
    def pictures(self) -> tuple[Path, Path | None]:
        return self.path / COLOR, self.path / DEPTH if DEPTH in self.info.sizes else None

    def frame(self) -> Frame:
        color, depth = self.pictures
        return Frame(read_color(color), read_depth(depth) if depth else None, self.info.intrinsics)

    def cached(self, fingerprint: str) -> bytes | None:
        """Its example, if the embedder with that fingerprint has made one."""
        with suppress(OSError):
            data = self._cache(fingerprint).read_bytes()
            if data[4:] and data[:4] == _checksum(data[4:]):
                return data[4:]
        return None

    def cache(self, fingerprint: str, example: bytes) -> None:
        """It only saves time, so a full disk is no error, and a torn file is made again."""
        with suppress(OSError):
            self._cache(fingerprint).write_bytes(_checksum(example) + example)

    def _cache(self, fingerprint: str) -> Path:
        return self.path / f'.example_{fingerprint}'


def view_files(
    frame: Frame,
    box: Box,
    kind: str,
    extends_file: bool = False,
    is_recorded: bool = False,
    scanned: tuple[Placing, np.ndarray] | None = None,
) -> dict[str, bytes]:
    """The content of a view's folder, by file name. `scanned` has the mask of the thing."""
    files = {COLOR: _jpeg(frame.color)}
    if frame.depth is not None:
        files[DEPTH] = _png(frame.depth)
    if scanned:
        files[MASK] = cv2.imencode('.png', scanned[1].view(np.uint8) * 255)[1].tobytes()
    sizes = {name: len(data) for name, data in files.items()}
    placing = scanned and scanned[0]
    info = ViewInfo(kind, box, frame.intrinsics, extends_file, sizes, is_recorded, placing)  # type: ignore[arg-type]
    files[INFO] = msgspec.json.encode(info, enc_hook=float)
    if is_recorded and kind == 'scene':
        return files
    # People look through the crops for a wrong view, and the trainer learns those of a take.
    crop = color_inside(frame, box)
    if is_recorded and frame.depth is not None:
        depth, size = depth_inside(frame, box), crop.shape[1::-1]
        files[CROP_DEPTH] = _png(cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT))
    return files | {CROP: _jpeg(crop)}


def write_view(files: dict[str, bytes], folder: Path, drafts: Path) -> StoredView:
    """It is written in `drafts` and then renamed into `folder`, so it is whole or absent."""
    name = f'{VIEW}{_timestamp()}_{secrets.token_hex(2)}'
    path = drafts / f'.{name}'
    try:
        path.mkdir(parents=True)
        for file, data in files.items():
            (path / file).write_bytes(data)
        _sync(*(path / file for file in files), path)
        folder.mkdir(parents=True, exist_ok=True)
        path = path.rename(folder / name)
        _sync(folder, folder.parent, folder.parent.parent)
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return StoredView.read(path)


@dataclass
class _Label:
    folder: str
    listed: tuple[int, int] | None = None  # its inode and time of change, when it was last read
    views: dict[Path, StoredView] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    has_takes: bool = False  # a change in one leaves the label's own time as it was


class TaskFolder:
    """One task's views, as they were at the last `refresh`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._labels: dict[str, _Label] = {}
        self._faults: list[str] = []
        self.revision = 0  # It counts the changes that weren't made by `add`.

    @property
    def views(self) -> dict[str, list[StoredView]]:
        """By label."""
        return {name: [*each.views.values()] for name, each in self._labels.items() if each.views}

    @property
    def faults(self) -> list[str]:
        """For each view that is left out, the reason."""
        return self._faults + [fault for each in self._labels.values() for fault in each.faults]

    def spellings(self, label: str) -> list[str]:
        """A label that was renamed or copied by hand can have several folders."""
        return [name for name in self.views if keyword(name) == keyword(label)]

    def refresh(self) -> None:
        """It reads only what is new."""
        try:
            entries, self._faults = _subfolders(self.path), []
        except OSError as error:
            self._faults = [f"{self.path} can't be read: {error.strerror}"]
            self.revision += 1
            return
        labels = {}
        for name, entry in entries.items():
            label = labels[name] = self._labels.get(name) or _Label(entry.name)
            try:
                status = entry.stat()
                listed = status.st_ino, status.st_mtime_ns
                if label.faults or label.has_takes or label.listed != listed:
                    label.listed = listed
                    self._read(label)
            except OSError as error:
                label.faults = [f"{entry.path} can't be read: {error.strerror}"]
                self.revision += 1
        self.revision += labels.keys() != self._labels.keys()
        self._labels = labels

    def _read(self, label: _Label) -> None:
        known, label.views, label.faults = label.views, {}, []
        paths = [*map(Path, _subfolders(self.path / label.folder).values())]
        # A take_ folder with pictures of its own is a renamed view, or an older release's take.
        takes = [p for p in paths if p.name.startswith(TAKE) and not any(p.glob('*.jpg'))]
        recorded = {take: [*map(Path, _subfolders(take).values())] for take in takes}
        label.has_takes = bool(takes)
        # Any folder: a view may have been renamed, and a label moved in here must be reported.
        for path in (view for each in paths for view in recorded.get(each, [each])):
            try:
                label.views[path] = known.get(path) or StoredView.read(path)
            except BadData as error:
                label.faults.append(str(error))
        self.revision += bool(label.faults) or label.views.keys() != known.keys()

    def add(self, label: str, files: dict[str, bytes]) -> StoredView:
        """Call it with the teach folder `locked`. Once it returns, the view is on disk."""
        entry = self._labels.get(label) or _Label(folder_name(label))
        drafts = self.path.parent / WRITING
        shutil.rmtree(drafts, ignore_errors=True)  # What a killed process left.
        view = write_view(files, self.path / entry.folder, drafts)
        with suppress(OSError):
            (self.path / FORGOTTEN).mkdir()  # Now, so that forgetting needs no room on the disk.
        self._labels[label], entry.views[view.path] = entry, view
        return view

    def forget(self, label: str) -> Path:
        """Call it with the teach folder `locked`. It gives the place that the views move to."""
        forgotten, name = self.path / FORGOTTEN, self._labels[label].folder
        forgotten.mkdir(exist_ok=True)
        # Its own place each time, or forgetting a slip would erase all that was forgotten before.
        moved = (self.path / name).rename(forgotten / f'{name[:50]}_{_timestamp()}')
        del self._labels[label]
        self.revision += 1
        _sync(forgotten, self.path)
        return moved


def default_folder() -> Path:
    return Path(os.environ.get('ROS_HOME') or '~/.ros', 'triathlon/taught').expanduser()


def storable_name(what: str, typed: str) -> str:
    """A task's or a label's checked name, which must also fit as a folder's."""
    name = checked_name(what, typed)
    if len(folder_name(name).encode()) > MAX_NAME_BYTES:
        raise BadInput(
            f'the {what} {name[:20]!r}... is too long: the limit is {MAX_NAME_BYTES} bytes'
        )
    return name


def folder_name(name: str) -> str:
    """One part of a path, never hidden, which `unquote` turns back."""
    text = ''.join(quote(each, safe='') if each in RESERVED else each for each in name)
    text = text[:-1] + '%2E' if text.endswith('.') else text
    return '%2E' + text[1:] if text.startswith('.') else text


def task_folders(root: Path) -> dict[str, Path]:
    """By name, less those whose labels are all forgotten."""
    return {name: Path(entry) for name, entry in _subfolders(root).items() if _has_labels(entry)}


def _has_labels(task: os.DirEntry[str]) -> bool:
    try:
        with os.scandir(task) as entries:
            return any(not entry.name.startswith('.') for entry in entries)
    except OSError:
        return True  # Reading them will report it.


def _subfolders(path: Path) -> dict[str, os.DirEntry[str]]:
    """By the names of the tasks, labels or views that they stand for."""
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except FileNotFoundError:
        return {}
    # A name that isn't UTF-8 couldn't be sent in a message.
    return {
        unquote(os.fsencode(entry.name).decode(errors='replace')): entry
        for entry in entries
        if entry.is_dir() and not entry.name.startswith('.')
    }


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """One process changes a teach folder at a time. The lock ends with the process."""
    descriptor = None
    try:
        missing = [each for each in (root, *root.parents) if not each.exists()]
        root.mkdir(parents=True, exist_ok=True)
        _sync(*(each.parent for each in missing))
        descriptor = os.open(root, os.O_RDONLY)
        _lock(descriptor, root)
        yield
    except OSError as error:
        raise TriathlonError(
            f"the teach folder {root} can't be written: {error.strerror or error}. "
            'What was taught before is kept'
        ) from None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _lock(descriptor: int, root: Path) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.005)
    raise Busy(f'another process is writing to the teach folder {root}; try again shortly')


def _timestamp() -> str:
    return f'{datetime.now(timezone.utc):%Y%m%d_%H%M%S_%f}'


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _jpeg(color: np.ndarray) -> bytes:
    return cv2.imencode('.jpg', cv2.cvtColor(color, cv2.COLOR_RGB2BGR), JPEG)[1].tobytes()


def _png(depth: np.ndarray) -> bytes:
    return cv2.imencode('.png', to_millimetres(depth))[1].tobytes()


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, 'little')

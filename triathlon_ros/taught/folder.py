"""The teach folder: FOLDER/TASK/LABEL/view_TIME/, or LABEL/take_NNN/view_TIME/ if recorded.

Each change is one rename, so a crash leaves it made or not made. No file is ever rewritten, and
there is no index, so several nodes can share a folder.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from triathlon_ros.errors import BadData, Busy, TriathlonError
from triathlon_ros.tables import keyword
from triathlon_ros.taught.lesson import folder_name
from triathlon_ros.taught.view import TAKE, StoredView, sync, timestamp, write_view

WRITING, FORGOTTEN = '.writing', '.forgotten'
LOCK_TIMEOUT = 3.0


def default_folder() -> Path:
    return Path(os.environ.get('ROS_HOME') or '~/.ros', 'triathlon/taught').expanduser()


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
        self.revision = 0  # It counts the changes, other than `add`.

    @property
    def views(self) -> dict[str, list[StoredView]]:
        """By label."""
        return {name: [*each.views.values()] for name, each in self._labels.items() if each.views}

    @property
    def faults(self) -> list[str]:
        """Why each view that is left out is."""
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
        # One with pictures of its own is a renamed view, or an older take, which is reported.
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
        moved = (self.path / name).rename(forgotten / f'{name[:50]}_{timestamp()}')
        del self._labels[label]
        self.revision += 1
        sync(forgotten, self.path)
        return moved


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
        sync(*(each.parent for each in missing))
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

"""Find task files from what a user types: a shipped task's name, a file or a folder."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from triathlon_ros.errors import BadInput, UnknownTask
from triathlon_ros.tasks.task_file import SUFFIX

SHIPPED_FOLDER = Path(__file__).parent / 'shipped'
SHIPPED = ('object', 'pose', 'scene', 'detect', 'tabletop', 'imagenet')
# A detector of the same things as `tabletop`, for other detectors to start from.
BOXES = 'tabletop_boxes'
# That and the demo's task are shipped too, but loaded only by name.
NAMED = (*SHIPPED, BOXES, 'tugboat')


def find_task(entry: str | Path) -> Path:
    if entry in NAMED:
        return SHIPPED_FOLDER / f'{entry}{SUFFIX}'
    path = Path(entry).expanduser()
    if not path.is_file():
        raise UnknownTask(f"'{entry}' is neither a file nor a shipped task ({', '.join(NAMED)})")
    return path


def find_tasks(entries: Iterable[str | Path]) -> list[Path]:
    by_name: dict[str, Path] = {}
    for entry in entries:
        folder = task_folder(entry)
        for path in _files_in(folder) if folder else [find_task(entry)]:
            if by_name.setdefault(path.stem, path).resolve() != path.resolve():
                raise BadInput(
                    f"{by_name[path.stem]} and {path} would both be the task '{path.stem}'; "
                    'rename one, or leave one out'
                )
    return list(by_name.values())


def task_folder(entry: str | Path) -> Path | None:
    path = Path(entry).expanduser()
    return path if entry and entry not in NAMED and path.is_dir() else None


def _files_in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() == SUFFIX and not path.name.startswith('.')
    )


def find_task_within(entry: str, folders: Iterable[Path]) -> Path:
    """For callers who may not read the rest of the disk, nor learn what is on it.

    `entry` is a name or a path. A file in a folder goes before the shipped task of its name.
    """
    roots = [folder.expanduser().resolve() for folder in folders]
    file = entry if entry.lower().endswith(SUFFIX) else entry + SUFFIX
    for root in roots:
        # A name that is too long, or holds a null, is just another file that isn't there.
        with suppress(OSError, ValueError, RuntimeError):
            path = root / file
            if any(map(path.resolve().is_relative_to, roots)) and path.is_file():
                return path
    if entry in NAMED:
        return find_task(entry)
    where = ', '.join(map(str, roots)) or 'none is set; see the parameter task_folders'
    raise UnknownTask(
        f'{entry[:200]!r} is neither a shipped task nor a {SUFFIX} file in a task folder ({where})'
    )

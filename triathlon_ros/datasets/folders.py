"""What a data set's folder holds, and which of it no sample uses."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from triathlon_ros.datasets.sample import Dataset, ImageFiles

PICTURES = (
    *('.jpg', '.jpeg', '.jfif', '.png', '.bmp', '.webp'),
    *('.tif', '.tiff', '.gif', '.ppm', '.pgm'),
)
UNREADABLE_PICTURES = ('.heic', '.heif', '.avif')
# What archivers, desktops and network drives leave beside the real files. ".22 caliber" is a name.
HIDDEN = re.compile(r'\.(?!\d)|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini')
SPLITS = {
    **dict.fromkeys(('train', 'training'), 'train'),
    **dict.fromkeys(('val', 'valid', 'validation'), 'validation'),
    **dict.fromkeys(('test', 'testing', 'eval'), 'test'),
}


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in (*PICTURES, *UNREADABLE_PICTURES)


def shown_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not HIDDEN.match(path.name)]


def files_below(folder: Path, with_hidden: bool = False) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if with_hidden else shown_in(folder):
        # A drive's lost+found can't be entered, and is counted like a file.
        is_open = path.is_dir() and os.access(path, os.R_OK | os.X_OK)
        yield from files_below(path, with_hidden) if is_open else [path]


def pictures_below(folder: Path) -> Iterator[Path]:
    return filter(is_picture, files_below(folder))


def count_unused(dataset: Dataset, folder: Path, used: Iterable[Path] = ()) -> None:
    """Leave out each file below `folder` that is neither a sample's picture nor in `used`."""
    known = {*used}
    for sample in dataset.train + dataset.test:
        if isinstance(sample.source, ImageFiles):
            known.update(filter(None, (sample.source.color, sample.source.depth)))
    shown = set(files_below(folder))
    for path in files_below(folder, with_hidden=True):
        if path in shown and path not in known:
            what = 'pictures that belong to no sample' if is_picture(path) else 'other files'
            dataset.leave_out(what, path)
        elif path not in known and is_picture(path):
            dataset.leave_out('hidden pictures', path)

"""What the readers share: walking a folder, reading its JSON, and its labels' spellings."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from triathlon_ros.datasets.sample import Dataset, ImageFiles
from triathlon_ros.errors import BadData
from triathlon_ros.names import keyword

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
# Annotations that no reader takes: by a file's suffix, and a pattern near its start.
OTHER_FORMATS = (
    ('YOLO', '.txt', rb'\A\W*\d+([ \t]+[01]\.\d+(e-\d+)?|[ \t]+[01]\b){4}'),
    ('KITTI', '.txt', rb'\A\W*[A-Za-z]\S*([ \t]+-?\d[\d.e+-]*){14}'),
    ('CVAT XML', '.xml', rb'<annotations\b'),
    ('Pascal VOC', '.xml', rb'<annotation\b'),
    ('LabelMe', '.json', rb'"shapes"\s*:'),
    ('Supervisely', '.json', rb'"classTitle"\s*:'),
    ('Label Studio JSON', '.json', rb'"rectanglelabels"|"polygonlabels"'),
    ('VGG Image Annotator', '.json', rb'"shape_attributes"'),
    ('Create ML', '.json', rb'(?s)"annotations".*"coordinates"'),
    ('CSV', '.csv', rb'(?i)\A[^\n]*\b(x_?min|bbox_x|region_shape_attributes)\b'),
)
START = 2**16  # the bytes of a file that are searched

T = TypeVar('T')
Matrix3 = Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)]


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in (*PICTURES, *UNREADABLE_PICTURES)


def shown_in(folder: Path) -> list[Path]:
    """Its entries that aren't hidden."""
    return [path for path in sorted(folder.iterdir()) if not HIDDEN.match(path.name)]


def files_below(folder: Path, with_hidden: bool = False) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if with_hidden else shown_in(folder):
        # A drive's lost+found can't be entered, and is counted like a file.
        is_open = path.is_dir() and os.access(path, os.R_OK | os.X_OK)
        yield from files_below(path, with_hidden) if is_open else [path]


def pictures_below(folder: Path) -> Iterator[Path]:
    return filter(is_picture, files_below(folder))


def with_pictures(folder: Path) -> list[Path]:
    """Its subfolders that hold any."""
    return [p for p in shown_in(folder) if p.is_dir() and next(pictures_below(p), None)]


def count_unused(dataset: Dataset, folder: Path, used: Iterable[Path] = ()) -> None:
    """Leave out each file below `folder` that is neither a sample's picture nor in `used`."""
    known = {*used}
    for sample in dataset.samples:
        if isinstance(sample.source, ImageFiles):
            known.update(filter(None, (sample.source.color, sample.source.depth)))
    shown = set(files_below(folder))
    for path in files_below(folder, with_hidden=True):
        if path in shown and path not in known:
            what = 'pictures that belong to no sample' if is_picture(path) else 'other files'
            dataset.leave_out(what, path)
        elif path not in known and is_picture(path):
            dataset.leave_out('hidden pictures', path)


def read_json(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_text('utf-8-sig'), type=shape, strict=False)
    except FileNotFoundError:
        raise BadData(f'{path} is missing') from None
    except (UnicodeDecodeError, msgspec.MsgspecError) as error:
        raise BadData(f"{path} can't be read: {error}") from None


def one_spelling(names: Iterable[str], dataset: Dataset) -> dict[str, str]:
    """The label of each name. 'Living room' and 'living_room' are one, spelled as most are."""
    by_keyword: dict[str, str] = {}
    labels = {}
    for name, _ in Counter(names).most_common():
        plain = unicodedata.normalize('NFC', name.strip())  # macOS stores accents apart
        if not plain:
            raise BadData(f'{dataset.path} has a label without a name')
        labels[name] = by_keyword.setdefault(keyword(name), plain)
        if labels[name] != plain:
            dataset.remarks.append(f"'{name}' is read as the label '{labels[name]}'")
    return labels


def refuse_other_formats(folder: Path) -> None:
    """Their folders would pass for labelled photos."""
    for path in filter(Path.is_file, files_below(folder)):
        for name, suffix, pattern in OTHER_FORMATS:
            if path.suffix.lower() == suffix and re.search(pattern, _start_of(path)):
                raise BadData(
                    f"{path} holds {name} annotations, which can't be read; export them as COCO. "
                    "If the folders' names are the labels, move the annotations away"
                )


def _start_of(path: Path) -> bytes:
    with path.open('rb') as file:
        return file.read(START)

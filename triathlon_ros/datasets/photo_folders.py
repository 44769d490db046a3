"""Photos as people keep them: a folder for each label."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import is_depth_file
from triathlon_ros.tables import keyword

LAYOUT = 'photos in LABEL/, or in train/LABEL/ and test/LABEL/'
KINDS: tuple[str, ...] = ('object', 'scene')
SUFFIXES = (
    '.jpg',
    '.jpeg',
    '.jfif',
    '.png',
    '.bmp',
    '.webp',
    '.tif',
    '.tiff',
    '.gif',
    '.ppm',
    '.pgm',
)
UNREADABLE = ('.heic', '.heif', '.avif')
SPLITS = {'train': 'train', 'val': 'train', 'valid': 'train', 'validation': 'train', 'test': 'test'}
# What archivers and network drives leave beside the real files.
CLUTTER = ('.', '__MACOSX', '@eaDir')
# A phone's photo is far larger than any network's input.
MAX_SIDE = 640
# Words in a file's or a folder's name that only say which half of a pair it is.
ROLE = re.compile(r'[\W_]*(?<![a-z])(rgb|colou?r|depth|mask)(?![a-z])')


def matches(folder: Path) -> bool:
    return any(next(photos_below(each), None) for each in _subfolders(folder))


def read(folder: Path) -> Dataset:
    parts = [each for each in _subfolders(folder) if next(photos_below(each), None)]
    if not any(keyword(part.name) in SPLITS and _subfolders(part) for part in parts):
        parts = [folder]
    elif odd := [part for part in parts if keyword(part.name) not in SPLITS]:
        raise BadData(f'{odd[0]} is in neither train/ nor test/; move it into one')
    splits: dict[str, list[Sample]] = {'train': [], 'test': []}
    labels: dict[str, str] = {}
    for part in parts:
        for each in _subfolders(part):
            # 'Living room' and 'living_room' are one label; macOS stores accents apart.
            label = labels.setdefault(
                keyword(each.name), unicodedata.normalize('NFC', each.name.strip())
            )
            splits['train' if part == folder else SPLITS[keyword(part.name)]] += _samples(
                each, label
            )
    return Dataset(folder, splits['train'], splits['test'], origin='photos')


def photos_below(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(CLUTTER):
            continue
        if path.is_dir():
            yield from photos_below(path)
        elif path.suffix.lower() in (*SUFFIXES, *UNREADABLE):
            yield path


def pairs_below(folder: Path) -> Iterator[ImageFiles]:
    """Each photo, with the depth image that is named like it."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in photos_below(folder):
        name = path.relative_to(folder).with_suffix('').as_posix().lower()
        by_name[ROLE.sub('', name).lstrip('/_- ')].append(path)
    for paths in by_name.values():
        readable = [path for path in paths if path.suffix.lower() in SUFFIXES]
        if not readable:
            raise BadData(f"{paths[0]} is in a format that can't be read; export it as JPEG")
        roles = {path: _role(path, folder, is_alone=len(readable) == 1) for path in readable}
        colors, depths = ([p for p in readable if roles[p] == role] for role in ('color', 'depth'))
        if depths and (len(colors), len(depths)) != (1, 1):
            raise BadData(f'{depths[0]} is depth, and needs exactly one photo of the same name')
        for color in colors:
            yield ImageFiles(color, depths[0] if depths else None, max_side=MAX_SIDE)


def _role(path: Path, folder: Path, is_alone: bool) -> str:
    if is_depth_file(path):
        return 'depth'
    words = ROLE.findall(path.relative_to(folder).as_posix().lower())
    # Alone, "dust mask 1.jpg" is a photo like any other.
    return words[-1] if not is_alone and words and words[-1] in ('depth', 'mask') else 'color'


def _samples(folder: Path, label: str) -> Iterator[Sample]:
    for files in pairs_below(folder):
        *takes, name = files.color.relative_to(folder).parts
        take = next((each for each in takes if ROLE.sub('', each.lower())), name)
        yield Sample(files, label, f'{keyword(label)}/{take}')


def _subfolders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith(CLUTTER))

"""Photos as people keep them: a folder for each label."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import photo_files
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.tables import keyword

LAYOUT = 'photos in LABEL/, or in train/LABEL/ and test/LABEL/'
KINDS: tuple[str, ...] = ('object', 'scene')
SPLITS = {
    **dict.fromkeys(('train', 'training', 'val', 'valid', 'validation'), 'train'),
    **dict.fromkeys(('test', 'testing', 'eval'), 'test'),
}

_Found = tuple[str, ImageFiles, Sample]  # with its split


def matches(folder: Path) -> bool:
    return bool(with_pictures(folder))


def read(folder: Path) -> Dataset:
    labels: dict[str, str] = {}
    found: list[_Found] = []
    for split, each in _label_folders(folder):
        # 'Living room' and 'living_room' are one label; macOS stores accents apart.
        label = labels.setdefault(
            keyword(each.name), unicodedata.normalize('NFC', each.name.strip())
        )
        found += _samples(each, label, split)
    found = _without_copies(found)
    used = {path for _, files, _ in found for path in (files.color, files.depth)}
    train, test = ([s for split, _, s in found if split == name] for name in ('train', 'test'))
    passed_over = tuple(path for path in photo_files.files_below(folder) if path not in used)
    return Dataset(folder, train, test, origin='photos', passed_over=passed_over)


def with_pictures(folder: Path) -> list[Path]:
    shown = (p for p in sorted(folder.iterdir()) if not p.name.startswith(photo_files.CLUTTER))
    return [p for p in shown if p.is_dir() and next(photo_files.pictures_below(p), None)]


def _label_folders(folder: Path) -> Iterator[tuple[str, Path]]:
    parts = with_pictures(folder)
    splits = [part for part in parts if keyword(part.name) in SPLITS]
    if splits != parts and not any(map(with_pictures, splits)):
        yield from (('train', part) for part in parts)
        return
    for part in parts:
        if part not in splits:
            raise BadData(
                f'{splits[0]} is read as a split, and {part} is in none; '
                'move it into one, or rename the first if it is a label'
            )
        if not with_pictures(part):
            raise BadData(f'{part} is read as a split, and needs a subfolder for each label')
        yield from ((SPLITS[keyword(part.name)], each) for each in with_pictures(part))


def _samples(folder: Path, label: str, split: str) -> Iterator[_Found]:
    """A subfolder is a group. So is a loose photo, with those that look nearly the same."""
    firsts: dict[str, np.ndarray] = {}
    for files in photo_files.pairs_below(folder):
        *above, name = files.color.relative_to(folder).parts
        own_split = next(
            (SPLITS[keyword(each)] for each in above if keyword(each) in SPLITS), split
        )
        takes = [
            t for t in above if keyword(t) not in SPLITS and photo_files.ROLE.sub('', t.lower())
        ]
        group = (
            takes[0] if takes else _first_alike(name, photo_files.thumbnail(files.color), firsts)
        )
        yield own_split, files, Sample(files, label, f'{keyword(label)}/{group}')


def _first_alike(name: str, thumbnail: np.ndarray, firsts: dict[str, np.ndarray]) -> str:
    group = next(
        (n for n, first in firsts.items() if photo_files.are_alike(thumbnail, first)), name
    )
    firsts.setdefault(group, thumbnail)
    return group


def _without_copies(found: list[_Found]) -> list[_Found]:
    """A copy of a test photo is never trained on."""
    by_content: dict[bytes, _Found] = {}
    for split, files, sample in found:
        digest = hashlib.sha256(files.color.read_bytes()).digest()
        _, other_files, other = by_content.setdefault(digest, (split, files, sample))
        if other.label != sample.label:
            raise BadData(f'{other_files} and {files} are one photo under two labels; remove one')
        if split == 'test':
            by_content[digest] = split, files, sample
    return list(by_content.values())

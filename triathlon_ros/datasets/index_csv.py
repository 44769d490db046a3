"""Whole images, listed in a table."""

from __future__ import annotations

from collections import Counter
from pathlib import Path, PureWindowsPath

from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.tables import keyword, read_table

LAYOUT = 'index.csv with the columns rgb, label and optionally depth, split, group'
KINDS: tuple[str, ...] = ('scene', 'object')


def matches(folder: Path) -> bool:
    return _index_in(folder) is not None


def read(folder: Path) -> Dataset:
    return read_file(_index_in(folder) or folder / 'index.csv')


def read_file(path: Path) -> Dataset:
    rows = read_table(path, required=('rgb', 'label'))
    # 'Living room' and 'living_room' are one label, spelled as most rows spell it.
    spellings = Counter(row['label'] for row in rows).most_common()
    labels = {keyword(label): label for label, _ in reversed(spellings)}

    def file(cell: str) -> Path:
        return path.parent / PureWindowsPath(cell).as_posix()

    splits: dict[str, list[Sample]] = {'train': [], 'test': []}
    has_splits = any(row.optional('split') for row in rows)
    for row in rows:
        split = keyword(row['split']) if has_splits else 'train'
        if split not in splits:
            raise BadData(
                f"{row.place}: split is '{row['split']}', and must be train or test "
                '(validation is cut from train)'
            )
        files = ImageFiles(file(row['rgb']), file(row['depth']) if row.optional('depth') else None)
        group = keyword(row.optional('group')) or row['rgb']
        splits[split].append(Sample(files, labels[keyword(row['label'])], group))
    return Dataset(path, splits['train'], splits['test'])


def _index_in(folder: Path) -> Path | None:
    return next((p for p in sorted(folder.iterdir()) if p.name.lower() == 'index.csv'), None)

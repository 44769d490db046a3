"""Whole images, listed in a table."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath

from triathlon_ros.datasets.duplicates import one_spelling, without_copies
from triathlon_ros.datasets.folders import count_unused
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.tables import keyword, read_table

LAYOUT = 'index.csv with the columns rgb, label and optionally depth, split, group'
KINDS: tuple[str, ...] = ('scene', 'object')


def matches(path: Path) -> bool:
    return _index_in(path) is not None


def read(place: Path) -> Dataset:
    path = _index_in(place) or place
    rows = read_table(path, required=('rgb', 'label'))
    dataset = Dataset(path, [], [])
    labels = one_spelling((row['label'] for row in rows), dataset)

    def file(cell: str) -> Path:
        return path.parent / PureWindowsPath(cell).as_posix()

    splits = {'train': dataset.train, 'test': dataset.test}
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
        splits[split].append(Sample(files, labels[row['label']], group))
    if place.is_dir():
        count_unused(dataset, place, [path])
    return without_copies(dataset)


def _index_in(place: Path) -> Path | None:
    if place.is_file():
        return place if place.suffix.lower() == '.csv' else None
    return next((p for p in sorted(place.iterdir()) if p.name.lower() == 'index.csv'), None)

"""Whole images, listed in a table."""

from __future__ import annotations

from difflib import get_close_matches
from pathlib import Path, PureWindowsPath

from triathlon_ros.datasets.folders import SPLITS, count_unused, one_spelling, pictures_below
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.datasets.splits import without_copies
from triathlon_ros.errors import BadData
from triathlon_ros.files import Row, read_table
from triathlon_ros.names import keyword

LAYOUT = 'index.csv with the columns rgb, label and optionally depth, split, group'
REQUIRED, OPTIONAL = ('rgb', 'label'), ('depth', 'split', 'group')
# "grp" is this like "group"; "crop" and "ground" are less so.
MIN_LIKENESS = 0.75


def read(place: Path) -> Dataset:
    path = index_in(place) or place
    rows = read_table(path, REQUIRED)
    dataset = Dataset(path, [], [])
    _name_unread_columns(rows, dataset)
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


def index_in(place: Path) -> Path | None:
    if place.is_file():
        return place if place.suffix.lower() == '.csv' else None
    return next((p for p in sorted(place.iterdir()) if p.name.lower() == 'index.csv'), None)


def training_photos(folder: Path) -> tuple[Path, ...]:
    """For backgrounds: every photo below `folder`, or the training split of its index.csv."""
    if folder.is_dir() and index_in(folder):
        photos = [Path(str(sample.source)) for sample in read(folder).train]
    else:
        photos = list(pictures_below(folder)) if folder.is_dir() else []
    if not photos:
        raise BadData(f'{folder} holds no photos')
    return tuple(photos)


def _name_unread_columns(rows: list[Row], dataset: Dataset) -> None:
    """A misspelled column is refused: without `split`, test rows would be trained on."""
    filled = dict.fromkeys(name for row in rows for name, cell in row.cells.items() if cell)
    missing = [name for name in OPTIONAL if name not in filled]
    for name in (name for name in filled if name not in REQUIRED + OPTIONAL):
        column = f"the column '{name}'" if name else 'a column without a name'
        values = {keyword(row.optional(name)) for row in rows} - {''}
        holds_splits = len(values) > 1 and values <= {*SPLITS}
        meant = get_close_matches('split' if holds_splits else name, missing, 1, MIN_LIKENESS)
        if meant:
            raise BadData(
                f"{dataset.path} has {column}, which seems to mean '{meant[0]}'; "
                'name it so, or remove it'
            )
        dataset.remarks.append(f'{column} of {dataset.path} is not read')

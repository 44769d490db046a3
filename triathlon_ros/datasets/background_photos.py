"""Unlabelled photos, for backgrounds."""

from __future__ import annotations

from pathlib import Path

from triathlon_ros.datasets import index_csv
from triathlon_ros.datasets.folders import pictures_below
from triathlon_ros.errors import BadData


def training_photos(folder: Path) -> tuple[Path, ...]:
    """Every photo below `folder`; with an index.csv there, only its training split."""
    if folder.is_dir() and index_csv.matches(folder):
        photos = [Path(str(sample.source)) for sample in index_csv.read(folder).train]
    else:
        photos = list(pictures_below(folder)) if folder.is_dir() else []
    if not photos:
        raise BadData(f'{folder} holds no photos')
    return tuple(photos)

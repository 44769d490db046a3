"""Pictures of cluttered tables, which show no room: frames like those that `tabletop` learns from.

python -m recipes.more_data.tables DATA FOLDER
"""

from __future__ import annotations

import sys
from pathlib import Path

from PIL import Image

from recipes.tabletop import job_for

FRAMES = 240


def write_tables(data: Path, folder: Path) -> None:
    (folder / 'table').mkdir(parents=True, exist_ok=True)
    samples = (each for each in job_for(data, FRAMES).dataset.train if each.group == 'training')
    for number, sample in enumerate(samples):
        Image.fromarray(sample.source.load(False).color).save(folder / f'table/{number}.jpg')


if __name__ == '__main__':
    write_tables(*map(Path, sys.argv[1:]))

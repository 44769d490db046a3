"""Render simulated scenes into OUT/SPLIT. Run again, it goes on where it stopped."""

from __future__ import annotations

import argparse
import math
import os
from pathlib import Path

import cv2
from tqdm import tqdm

from simulation.dataset import SPLITS, write_scene
from simulation.materials import read_photos

# A test set gains more from another scene than from another view.
VIEWS = {'train': 4, 'val': 1, 'heldout': 1}


def main() -> None:
    parser = argparse.ArgumentParser('python -m simulation', description=__doc__)
    parser.add_argument('out', type=Path)
    parser.add_argument('--count', type=int, required=True, help='views; rounded up to a scene')
    parser.add_argument('--split', choices=SPLITS, default='train')
    parser.add_argument(
        '--data',
        type=Path,
        default=os.environ.get('TRIATHLON_DATA', '../shared/data'),
        help='the folder with household, rooms, strangers and ycb_video',
    )
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    photos = read_photos(arguments.data)
    scans = sorted(arguments.data.glob('ycb_video/models/*.ply'))
    print(f'{len(photos)} photos and {len(scans)} scanned meshes from {arguments.data}')
    folder, views = arguments.out / arguments.split, VIEWS[arguments.split]
    folder.mkdir(parents=True, exist_ok=True)
    for number in tqdm(range(math.ceil(arguments.count / views)), unit='scene', disable=None):
        if not (folder / f'{number:06}_{views - 1}.json').exists():
            write_scene(folder, arguments.split, number, views, photos, scans)


if __name__ == '__main__':
    main()

"""Copy a rendered val or heldout folder to the BOP layout, with depth as a sensor measures it."""

from __future__ import annotations

import argparse
import json
import shutil
from pathlib import Path

import cv2
import numpy as np

from simulation.sensor import sense_depth


def write_bop(views: list[Path], out: Path, quality: float | None = None) -> None:
    """`views` are JSON files. Each becomes a scene of one frame, and seeds its own sensor."""
    (out / 'models').mkdir(parents=True)
    numbers: dict[str, int] = {}
    for index, path in enumerate(views):
        truth, stem = json.loads(path.read_text()), path.with_suffix('')
        things, scene = truth['things'], out / 'test' / f'{index:06}'
        for folder in ('rgb', 'depth', 'mask_visib'):
            (scene / folder).mkdir(parents=True)
        shutil.copy(f'{stem}.jpg', scene / 'rgb/000000.jpg')
        color, clean, ids = (
            np.asarray(cv2.imread(f'{stem}{ending}', cv2.IMREAD_UNCHANGED))
            for ending in ('.jpg', '_depth.png', '_ids.png')
        )
        rng, metres = np.random.default_rng(index), clean * (truth['depth_scale'] / 1000)
        depth = sense_depth(metres, truth['cam_K'][0], rng, quality, ids, color[..., ::-1])
        cv2.imwrite(str(scene / 'depth/000000.png'), np.rint(1000 * depth).astype(np.uint16))
        poses, boxes = [], []
        for place, thing in enumerate(things):
            mask = 255 * (ids == thing['id']).astype(np.uint8)
            cv2.imwrite(str(scene / f'mask_visib/000000_{place:06}.png'), mask)
            number = numbers.setdefault(thing['shape'], len(numbers) + 1)
            mesh = path.parent / 'meshes' / f'{thing["shape"]}.ply'
            shutil.copy(mesh, out / f'models/obj_{number:06}.ply')
            millimetres, box = [1000 * each for each in thing['t']], thing['box']
            poses.append({'obj_id': number, 'cam_R_m2c': thing['R'], 'cam_t_m2c': millimetres})
            boxes.append({'bbox_obj': box, 'bbox_visib': box, 'visib_fract': thing['visible']})
        camera = {'cam_K': truth['cam_K'], 'depth_scale': 1}
        for name, content in (('gt', poses), ('gt_info', boxes), ('camera', camera)):
            (scene / f'scene_{name}.json').write_text(json.dumps({0: content}))
    (out / 'labels.json').write_text(json.dumps({n: name for name, n in numbers.items()}))


def main() -> None:
    parser = argparse.ArgumentParser('python -m simulation.bop', description=__doc__)
    parser.add_argument('folder', type=Path)
    parser.add_argument('out', type=Path, help='a new folder')
    parser.add_argument('--count', type=int, help='only the first views')
    parser.add_argument('--quality', type=float, help='of depth, from 0 to 1; random by default')
    arguments = parser.parse_args()
    if not (arguments.folder / 'meshes').is_dir():
        parser.error(f'{arguments.folder} has no meshes; give a rendered val or heldout folder')
    if arguments.out.exists():
        parser.error(f'{arguments.out} exists; name a new folder')
    if not 0 <= (arguments.quality or 0) <= 1:
        parser.error('--quality must be from 0 to 1')
    views = sorted(arguments.folder.glob('*.json'))[: arguments.count]
    write_bop(views, arguments.out, arguments.quality)


if __name__ == '__main__':
    main()

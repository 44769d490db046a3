"""Small data sets in each layout."""

import json

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from support.pictures import make_frame, save_frame
from triathlon_ros import Frame

TINY_RECIPE = """
extends: default
settings:
  inputs: {rgb: {size: [32, 32]}, depth: {size: [32, 32]}}
  epochs: 2
  min_steps: 0
  batch_size: 16
  validation_share: 0.25
  teacher: null
"""


def shape_frame(label, seed):
    """Stripes that run across or down, in colour and in depth."""
    rng = np.random.default_rng(seed)
    wave = np.sin(np.arange(64) * rng.uniform(0.4, 0.7) + rng.uniform(0, 6))
    stripes = np.tile(wave, (64, 1))
    stripes = stripes.T if label == 'across' else stripes
    color = (128 + stripes[..., None] * rng.uniform(60, 120, 3)).astype(np.uint8)
    return Frame(color, (2 + stripes).astype(np.float32))


def write_index(folder, each=10):
    lines = ['rgb,depth,label,split,group']
    for seed in range(2 * each):
        label, split = ('across', 'down')[seed % 2], 'test' if seed >= 2 * each - 4 else 'train'
        save_frame(shape_frame(label, seed), folder / f'rgb/{seed}.png', folder / f'd/{seed}.png')
        lines.append(f'rgb/{seed}.png,d/{seed}.png,{label},{split},room{seed // 4}{label}')
    (folder / 'index.csv').write_text('\n'.join(lines) + '\n')
    return folder


def write_coco(folder):
    for split, numbers in {'train': range(8), 'test': range(8, 10)}.items():
        images, boxes = [], []
        for number in numbers:
            save_frame(make_frame(number), folder / f'{number}.png', folder / f'd{number}.png')
            names = {'file_name': f'{number}.png', 'depth_file_name': f'd{number}.png'}
            images.append({'id': number, 'group': f'room{number // 2}', **names})
            for category, box in [
                (1, [10, 20, 40, 30]),
                (2, [90.4, 60, 80, 50]),
                (2, [0, 0, 9, 50]),
                (2, [10, 10, 0.3, 5]),
            ]:
                boxes.append({'image_id': number, 'category_id': category, 'bbox': box})
        categories = [{'id': 1, 'name': 'cup'}, {'id': 2, 'name': 'box'}]
        coco = {'images': images, 'annotations': boxes, 'categories': categories}
        (folder / f'boxes_{split}.json').write_text(json.dumps(coco))
    return folder


def write_bop(folder, models=None):
    for split, count in {'train': 8, 'test': 2}.items():
        for object_id in (1, 2):
            scene = folder / split / f'{object_id:06d}'
            truth, info, cameras = {}, {}, {}
            for number in range(0, 10 * count, 10):
                frame = make_frame(count * 100 + number + object_id, (64, 64))
                save_frame(
                    frame, scene / f'rgb/{number:06d}.png', scene / f'depth/{number:06d}.png'
                )
                (scene / 'mask').mkdir(exist_ok=True)
                mask = cv2.circle(np.zeros((64, 64), np.uint8), (30, 34), 14, 255, -1)
                cv2.imwrite(str(scene / f'mask/{number:06d}_000000.png'), mask)
                rotation = Rotation.random(random_state=number).as_matrix().ravel().tolist()
                truth[number] = [{'obj_id': object_id, 'cam_R_m2c': rotation}]
                info[number] = [{'bbox_obj': [16, 20, 29, 29]}]
                matrix = frame.intrinsics.matrix().ravel().tolist()
                cameras[number] = {'cam_K': matrix, 'depth_scale': 0.5}
            for name, content in [('gt', truth), ('gt_info', info), ('camera', cameras)]:
                (scene / f'scene_{name}.json').write_text(json.dumps(content))
    (folder / 'labels.json').write_text('{"1": "bolt"}')
    if models:
        (folder / 'models').mkdir()
        (folder / 'models/models_info.json').write_text(json.dumps(models))
    return folder


def things_frame(seed):
    """A red disc and a blue square, nearer than their wall, and their boxes."""
    rng = np.random.default_rng(seed)
    color = rng.integers(90, 140, (96, 128, 3), np.uint8)
    depth, boxes = np.full((96, 128), 3, np.float32), {}
    for label, left in zip(('disc', 'square'), rng.permutation([0, 64]), strict=True):
        side = int(rng.integers(34, 52))
        x, y = int(left + rng.integers(64 - side)), int(rng.integers(96 - side))
        for image, ink in (
            (color, (220, 40, 40) if label == 'disc' else (40, 40, 220)),
            (depth, 1),
        ):
            if label == 'disc':
                cv2.circle(image, (x + side // 2, y + side // 2), side // 2, ink, -1)
            else:
                cv2.rectangle(image, (x, y, side, side), ink, -1)
        boxes[label] = [x, y, side, side]
    return Frame(color, depth), boxes


def write_things(folder, frames=32):
    for split, numbers in {'train': range(frames), 'test': range(frames, frames + 8)}.items():
        images, annotations = [], []
        for number in numbers:
            frame, boxes = things_frame(number)
            save_frame(frame, folder / f'{number}.png', folder / f'd{number}.png')
            names = {'file_name': f'{number}.png', 'depth_file_name': f'd{number}.png'}
            images.append({'id': number, **names})
            for category, box in enumerate(boxes.values()):
                annotations.append({'image_id': number, 'category_id': category, 'bbox': box})
        categories = [{'id': 0, 'name': 'disc'}, {'id': 1, 'name': 'square'}]
        coco = {'images': images, 'annotations': annotations, 'categories': categories}
        (folder / f'boxes_{split}.json').write_text(json.dumps(coco))
    return folder

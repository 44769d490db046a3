"""What the shipped task `tabletop` learns from: things, surfaces and rooms, out of public data."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.datasets import meshes, read_dataset
from triathlon_ros.frames.files import read_color
from triathlon_ros.rendering.cutouts import Cutout, of_mesh, of_photo

MESH_SETS = ('ycb_video', 'linemod_crops', 'linemod_rgbd')
# Those of NYUv2's classes that seldom have things on them, and the like of MiniPlaces' rooms.
BARE_FURNITURE = ('bed', 'sofa', 'chair', 'door', 'dresser', 'bathtub')
BARE_ROOMS = ('corridor', 'staircase', 'lobby')
PATCH = 128
# The length of a kind of shop photo's thing, in metres, and whether it lies flat.
SHOP_THINGS = {
    'pen': (0.15, True),
    'scissors': (0.18, True),
    'wrench': (0.18, True),
    'watch': (0.12, True),
    'mobile_phone': (0.13, True),
    'calculator': (0.16, True),
    'keyboard': (0.36, True),
    'mouse': (0.11, False),
    'cup': (0.12, False),
    'laptop': (0.36, False),
    'monitor': (0.4, False),
    'backpack': (0.3, False),
    'printer': (0.3, False),
}
OTHER_SHOP_THING = 0.19, False
HOTS_METRES = 0.0016  # of a pixel, in the middle of its table
HOTS_FLAT = ('pen', 'marker', 'scissors', 'fork', 'knife', 'spoon', 'banana', 'book', 'keyboard')


@dataclass(frozen=True, eq=False)
class Outlined:
    """A frame of HOTS, with each thing's name and mask."""

    group: str
    color: np.ndarray
    things: list[tuple[str, np.ndarray]]


def outlined_frames(data: Path) -> list[Outlined]:
    coco = json.loads((data / 'tabletop' / 'boxes_train.json').read_text())
    names = {category['id']: category['name'] for category in coco['categories']}
    frames = {
        image['id']: Outlined(
            image['group'], read_color(data / 'tabletop' / image['file_name']), []
        )
        for image in coco['images']
    }
    for each in coco['annotations']:
        frame = frames[each['image_id']]
        outlines = [np.reshape(part, (-1, 2)).astype(np.int32) for part in each['segmentation']]
        mask = cv2.fillPoly(np.zeros(frame.color.shape[:2], np.uint8), outlines, [1])
        frame.things.append((names[each['category_id']], mask))
    return list(frames.values())


def outlined_cutouts(frame: Outlined) -> Iterator[tuple[str, Cutout]]:
    """Those that neither touch another thing nor leave the picture."""
    everything = np.sum([mask for _, mask in frame.things], axis=0)
    everything[[0, 1, -2, -1]] = everything[:, [0, 1, -2, -1]] = 2
    for name, whole in frame.things:
        x, y, width, height = cv2.boundingRect(whole)
        area = np.s_[max(y - 6, 0) : y + height + 6, max(x - 6, 0) : x + width + 6]
        mask, color = whole[area], frame.color[area]
        ring = cv2.dilate(mask, np.ones((5, 5), np.uint8)) > mask
        if everything[area][ring].astype(bool).mean() > 0.03:
            continue
        # An outline is rough: near it, what has the table's colour is table.
        unlike = np.linalg.norm(color - np.median(color[ring], axis=0), axis=2)
        inside = cv2.distanceTransform(mask, cv2.DIST_L2, 3) > (12 if 'scissors' in name else 3)
        opacity = mask * np.maximum(inside, ((unlike - 12) / 35).clip(0, 1))
        yield name, of_photo(color, opacity, HOTS_METRES, name.startswith(HOTS_FLAT))


def household_photos(data: Path) -> list[tuple[str, np.ndarray]]:
    files = sorted((data / 'household' / 'train').glob('*/*'))
    return [(file.parent.name, read_color(file)) for file in files]


def shop_cutouts(photos: list[tuple[str, np.ndarray]]) -> Iterator[Cutout]:
    """Of the photos that show one thing on white."""
    for label, color in photos:
        is_white = color.min(axis=2) > 238
        border = np.concatenate([is_white[[0, -1]].ravel(), is_white[:, [0, -1]].ravel()])
        if label == 'chair' or min(is_white.shape) < 90 or border.mean() < 0.9:
            continue
        # White inside a thing is part of it, unless there is much of it, as in a handle.
        _, gaps, sizes, _ = cv2.connectedComponentsWithStats(
            is_white.astype(np.uint8), connectivity=4
        )
        mask = (~is_white | (sizes[gaps, cv2.CC_STAT_AREA] < 120)).astype(np.uint8)
        _, parts, sizes, _ = cv2.connectedComponentsWithStats(mask)
        areas = sizes[1:, cv2.CC_STAT_AREA]
        if areas.max(initial=0) < max(0.97 * areas.sum(), 400):
            continue
        mask = (parts == 1 + areas.argmax()).astype(np.uint8)
        # A pale thing comes out in rags.
        core = cv2.erode(mask, np.ones((3, 3), np.uint8))
        if core.sum() > 300 and np.mean(color.min(axis=2)[mask > 0] > 222) < 0.25:
            length, is_flat = SHOP_THINGS.get(label, OTHER_SHOP_THING)
            yield of_photo(color, core, length / max(cv2.boundingRect(core)[2:]), is_flat)


def scanned_cutouts(data: Path, views: int, rng: Generator) -> list[Cutout]:
    models = {
        label: model
        for name in MESH_SETS
        for label, model in meshes.read_models(data / name / 'models').models.items()
    }
    return [of_mesh(each.mesh, np.eye(3), rng) for each in models.values() for _ in range(views)]


def surfaces_and_rooms(data: Path, rng: Generator) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Flat and even patches of NYUv2's training frames; and its furniture, and bare rooms."""
    patches, rooms = defaultdict(list), []
    for sample in read_dataset(data / 'nyuv2', 'detect').train:
        frame = sample.source.load()
        assert frame.depth is not None
        for thing in sample.things:
            box = thing.box.clipped(*frame.size)
            if thing.label in BARE_FURNITURE and box.width > 170 and box.height > 130:
                wider = rng.uniform(1, 2)
                box = box.resized(box.width * wider, box.height * wider).clipped(*frame.size)
                rooms.append(frame.color[box.y : box.y + box.height, box.x : box.x + box.width])
        for x, y in rng.integers((10, 100), np.subtract(frame.size, PATCH + 10), (20, 2)):
            color = frame.color[y : y + PATCH, x : x + PATCH]
            depth = frame.depth[y // 2 : (y + PATCH) // 2, x // 2 : (x + PATCH) // 2]
            coarse = cv2.resize(color, (10, 10), interpolation=cv2.INTER_AREA)
            if _bend(1 / depth[::4, ::4].clip(min=0.1)) < 0.03 and _bend(coarse.mean(2)) < 0.28:
                patches[color.std(axis=(0, 1)).mean() > 9].append(color.copy())
    for name in BARE_ROOMS:
        rooms += [
            read_color(file) for file in sorted((data / 'rooms' / 'train' / name).iterdir())[:60]
        ]
    # Most flat patches are of white walls.
    return patches[True] + patches[False][: len(patches[True]) // 2], rooms


def _bend(values: np.ndarray) -> float:
    """How far they stray from a plane, as a share of their mean."""
    places = np.column_stack([*np.indices(values.shape).reshape(2, -1), np.ones(values.size)])
    fitted = places @ np.linalg.lstsq(places, values.ravel(), rcond=None)[0]
    return float(np.abs(fitted - values.ravel()).max() / max(values.mean(), 1e-6))

"""Render meshes, and made-up cans, dishes and the like, each alone on a surface, with depth.

python -m recipes.more_data.rendered MESHES PHOTOS FOLDER
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator, default_rng

from recipes.more_data.boxes_file import write_boxes
from triathlon_ros.datasets import meshes
from triathlon_ros.datasets.index_csv import training_photos
from triathlon_ros.datasets.sample import ImageFiles, Sample, Thing
from triathlon_ros.frames.files import MILLIMETRE, read_color
from triathlon_ros.frames.frame import Box
from triathlon_ros.rendering.cutouts import Cutout, of_mesh
from triathlon_ros.rendering.shapes import made_up
from triathlon_ros.rendering.textures import surface

VIEWS_A_MESH = 30
MADE_UP = {'can': 130, 'dish': 330, 'cup': 50, 'bottle': 50, 'box': 50}
# A dish's height over its width: a plate is below the first, and a bowl above the second.
PLATE, BOWL = 0.14, 0.27
MARGIN = 44  # pixels
DISTANCES = (0.45, 1.6)


def cutouts(models: Path, photos: list[np.ndarray], rng: Generator) -> Iterator[tuple[str, Cutout]]:
    for label, model in meshes.read_models(models).models.items():
        for _ in range(VIEWS_A_MESH):
            yield label, of_mesh(model.mesh, np.eye(3), rng)
    for kind, count in MADE_UP.items():
        for _ in range(count):
            mesh, label = made_up(kind, photos, rng), kind
            steepness = mesh.extents[2] / mesh.extents[0]
            if kind == 'dish':
                label = 'plate' if steepness < PLATE else 'bowl' if steepness > BOWL else ''
            # Some made-up cans are rolls of tape, which have no lid.
            if label and (kind != 'can' or np.hypot(*mesh.vertices[:, :2].T).min() < 1e-4):
                yield (
                    label,
                    of_mesh(
                        mesh,
                        np.eye(3),
                        rng,
                        stands=(kind != 'box' and rng.random() < 0.8) or kind == 'dish',
                    ),
                )


def on_surface(
    cutout: Cutout, photos: list[np.ndarray], rng: Generator
) -> tuple[np.ndarray, np.ndarray, Box]:
    """Colour, depth in metres, and the thing's box."""
    assert cutout.height_map is not None and cutout.elevation is not None
    pixels = np.pad(cutout.pixels, [(MARGIN, MARGIN)] * 2 + [(0, 0)])
    mask, side = pixels[..., 3] > 0, len(pixels)
    opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.7)
    shadow = np.roll(
        cv2.GaussianBlur(opacity, (0, 0), rng.uniform(3, 10)), rng.integers(-4, 12, 2), (0, 1)
    )
    ground = (
        cv2.resize(surface(photos, rng), (side, side))
        * (1 - 0.6 * rng.random() * shadow)[..., None]
    )
    color = cv2.GaussianBlur(pixels[..., :3], (0, 0), 0.7) + ground * (1 - opacity[..., None])

    above = cutout.footprint[:, 1].mean() + MARGIN - np.arange(side)[:, None]
    table = (above * cutout.metres / np.tan(cutout.elevation)).clip(-0.25, rng.uniform(0.2, 1.5))
    distance = rng.uniform(*DISTANCES)
    depth = distance + np.where(mask, np.pad(cutout.height_map, MARGIN), table)
    depth += rng.normal(0, 0.002 * distance**2, depth.shape)
    return color.clip(0, 255).astype(np.uint8), depth, Box(*cv2.boundingRect(pixels[..., 3]))


def main(models: Path, photo_folder: Path, folder: Path) -> None:
    rng, frames = default_rng(0), []
    photos = [read_color(path) for path in training_photos(photo_folder)[::4]]
    folder.mkdir(parents=True, exist_ok=True)
    for number, (label, cutout) in enumerate(cutouts(models, photos, rng)):
        color, depth, box = on_surface(cutout, photos, rng)
        files = ImageFiles(folder / f'{number}.jpg', folder / f'{number}.png')
        cv2.imwrite(str(files.color), color[..., ::-1])
        cv2.imwrite(str(files.depth), (depth / MILLIMETRE).astype(np.uint16))
        frames.append(Sample(files, '', f'rendered {number}', things=(Thing(label, box),)))
    write_boxes(frames, folder)


if __name__ == '__main__':
    main(*map(Path, sys.argv[1:]))

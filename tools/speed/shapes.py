"""Printed things of a pantry's and a workshop's shapes and sizes, in millimetres."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np
import trimesh
from numpy.random import Generator, default_rng
from trimesh import creation

from triathlon_ros.rendering.tugboat import tugboat

FINEST, PATCHES = 12.0, 14  # the longest edge, and the areas of one colour on each thing


def things() -> Iterator[trimesh.Trimesh]:
    """The tugboat, and then ever more, the same in every run."""
    yield tugboat()
    makers = _carton, _can, _bottle, _mug, _tool
    for number in count():
        rng = default_rng(number)
        yield _printed(makers[number % len(makers)](rng), rng)


def _carton(rng: Generator) -> trimesh.Trimesh:
    return creation.box(rng.uniform((30, 70, 90), (70, 150, 210)))


def _can(rng: Generator) -> trimesh.Trimesh:
    return creation.cylinder(rng.uniform(32, 52), rng.uniform(40, 140))


def _bottle(rng: Generator) -> trimesh.Trimesh:
    profile = [(0, 0), (1, 0), (1, 0.6), (0.35, 0.8), (0.35, 1), (0, 1)]
    bottle = creation.revolve(np.multiply(profile, rng.uniform((35, 150), (50, 250))))
    return bottle.apply_scale((1, rng.uniform(0.55, 0.8), 1))


def _mug(rng: Generator) -> trimesh.Trimesh:
    radius, height = rng.uniform((36, 75), (55, 130))
    profile = [(0, 0), (1, 0), (1, 1), (0.9, 1), (0.9, 0.06), (0, 0.06)]
    cup = creation.revolve(np.multiply(profile, (radius, height)))
    handle = creation.box((30, 12, 0.6 * height)).apply_translation((radius + 13, 0, height / 2))
    return trimesh.util.concatenate([cup, handle])


def _tool(rng: Generator) -> trimesh.Trimesh:
    length, width, height = rng.uniform((110, 35, 90), (190, 55, 160))
    grip = creation.cylinder(0.4 * width, height).apply_translation((length / 4, 0, height / 2))
    return trimesh.util.concatenate([creation.box((length, width, width)), grip])


def _printed(shape: trimesh.Trimesh, rng: Generator) -> trimesh.Trimesh:
    fine = shape.subdivide_to_size(FINEST)
    middles = rng.uniform(fine.bounds[0], fine.bounds[1], (PATCHES, 3))
    nearest = np.linalg.norm(fine.triangles_center[:, None] - middles, axis=2).argmin(axis=1)
    fine.visual.face_colors = rng.integers(20, 236, (PATCHES, 3), np.uint8)[nearest]
    return fine

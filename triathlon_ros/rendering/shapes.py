"""Made-up household things: boxes, books, cans, bottles, dishes, fruit, pens and cutlery."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import trimesh
from numpy.random import Generator
from PIL import Image

from triathlon_ros.frames.transforms import from_quaternion
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.rendering.textures import PRINT_SIDE, any_color, printed

# Each kind's share of them, and the chance that it is printed.
KINDS = {
    'box': (0.21, 0.85),
    'slab': (0.09, 0.85),
    'can': (0.11, 0.85),
    'bottle': (0.09, 0.7),
    'cup': (0.09, 0.35),
    'dish': (0.08, 0.2),
    'lump': (0.12, 0.4),
    'toy': (0.05, 0.4),
    'pen': (0.08, 0.6),
    'cutlery': (0.08, 0.15),
}


def any_kind(rng: Generator) -> str:
    return str(rng.choice(list(KINDS), p=[share for share, _ in KINDS.values()]))


def made_up(kind: str, photos: Sequence[np.ndarray], rng: Generator) -> Mesh:
    """At life size, and as it usually stands or lies: z is up."""
    shape = _BUILDERS[kind](rng)
    shape.unmerge_vertices()
    # The texture has a panel for the faces along each axis. Round things have one all around.
    normals = np.abs(shape.face_normals).repeat(3, axis=0)
    x, y, z = ((shape.vertices - shape.bounds[0]) / shape.extents).T
    if kind in ('box', 'slab'):
        panel = normals.argmax(axis=1)
        across, up = np.where(panel == 0, y, x), np.where(panel == 2, y, z)
    elif kind in ('pen', 'cutlery'):
        panel, across, up = np.zeros(len(x)), y, x
    else:
        panel = 2 * ((normals[:, 2] > 0.9) & (kind not in ('lump', 'toy')))
        around = np.abs(np.arctan2(y - 0.5, x - 0.5)) / np.pi
        across, up = np.where(panel, x, around), np.where(panel, y, z)

    ground = any_color(rng)
    panels = [np.full((PRINT_SIDE, PRINT_SIDE, 3), ground, np.uint8)] * 3
    if rng.random() < KINDS[kind][1]:
        panels = [printed(ground, photos, rng) for _ in panels]
        if kind not in ('box', 'slab'):
            panels[2][:] = any_color(rng)
    places = np.column_stack([(panel + across.clip(0.01, 0.99)) / 3, up.clip(0.01, 0.99)])
    shape.visual = trimesh.visual.TextureVisuals(places, image=Image.fromarray(np.hstack(panels)))
    return Mesh(shape)


def _revolved(radii: Sequence[float] | np.ndarray, heights: Sequence[float]) -> trimesh.Trimesh:
    """As on a lathe, from the bottom's middle to the top's."""
    outline = np.column_stack([[0, *radii, 0], [heights[0], *heights, heights[-1]]])
    return trimesh.creation.revolve(outline, sections=28)


def _box(rng: Generator) -> trimesh.Trimesh:
    return trimesh.creation.box(
        rng.permutation(rng.uniform((0.02, 0.04, 0.05), (0.09, 0.17, 0.26)))
    )


def _slab(rng: Generator) -> trimesh.Trimesh:
    length = rng.uniform(0.08, 0.3)
    thickness = 0.001 + 0.15 * length * rng.random() ** 2
    return trimesh.creation.box((length, length * rng.uniform(0.3, 0.85), thickness))


def _can(rng: Generator) -> trimesh.Trimesh:
    radius, height = rng.uniform(0.022, 0.055), rng.uniform(0.03, 0.24)
    if rng.random() < 0.12:  # A roll of tape or paper.
        return trimesh.creation.annulus(radius * rng.uniform(0.3, 0.8), radius, height / 2)
    radii = radius * np.array([0.92, 1, 1, 0.92, 0.86])
    return _revolved(radii, [0, 0.004, height - 0.004, height, height - 0.004])


def _bottle(rng: Generator) -> trimesh.Trimesh:
    neck, shoulder, height = rng.uniform((0.25, 0.5, 0.09), (0.7, 0.8, 0.3))
    radii = np.array(
        [0.9, 1, rng.uniform(0.8, 1.05), 1, 0.85, neck, neck, 1.15 * neck, 1.15 * neck]
    )
    heights = height * np.array([0, 0.03, 0.3, shoulder, shoulder + 0.06, 0.89, 0.91, 0.91, 1])
    shape = _revolved(radii * height * rng.uniform(0.12, 0.26), heights.tolist())
    return shape.apply_scale((1, rng.choice([1, 1, 0.55]), 1))


def _vessel(radius: float, height: float, foot: float, bulge: float) -> trimesh.Trimesh:
    steps = np.linspace(0, 1, 7)
    radii = radius * (foot + (1 - foot) * steps**bulge)
    inside = (height * steps).clip(min=0.003)[::-1]
    return _revolved([*radii, *(radii[::-1] - 0.003)], [*(height * steps), *inside])


def _cup(rng: Generator) -> trimesh.Trimesh:
    radius, height = rng.uniform(0.03, 0.048), rng.uniform(0.06, 0.14)
    cup = _vessel(radius, height, rng.uniform(0.6, 1), rng.uniform(0.5, 1))
    if rng.random() < 0.5:
        return cup
    handle = trimesh.creation.torus(0.27 * height, 0.005, 14, 6)
    handle.vertices = handle.vertices[:, [0, 2, 1]] + (1.1 * radius, 0, 0.55 * height)
    is_outside = np.hypot(*handle.triangles_center[:, :2].T) > 0.85 * radius
    handle.update_faces(is_outside)
    return cup + handle


def _dish(rng: Generator) -> trimesh.Trimesh:
    radius = rng.uniform(0.055, 0.13)
    return _vessel(radius, rng.uniform(0.012, 0.075), rng.uniform(0.35, 0.7), rng.uniform(0.5, 1))


def _lump(rng: Generator) -> trimesh.Trimesh:
    """From a ball to a bag, a sponge or a soft toy."""
    shape, oddness = trimesh.creation.icosphere(3), rng.choice([0.05, 0.5, 1])
    points = np.sign(shape.vertices) * np.abs(shape.vertices) ** (1 - 0.7 * oddness * rng.random())
    bumps = np.sin(points @ rng.normal(0, 2.5, (3, 6)) + rng.uniform(0, 7, 6)).mean(axis=1)
    points *= 1 + 0.6 * oddness * rng.random() * bumps[:, None]
    stretch = np.sort(np.exp(oddness * rng.uniform(-0.8, 0.8, 3)))[::-1]
    shape.vertices = points * stretch * rng.uniform(0.022, 0.06)
    return shape


def _toy(rng: Generator) -> trimesh.Trimesh:
    """A body with limbs, or a tool with its handles."""
    parts = [_lump(rng)]
    for _ in range(rng.integers(2, 6)):
        length, thickness = parts[0].extents.max() * rng.uniform((0.3, 0.06), (0.8, 0.22))
        limb = trimesh.creation.capsule(length, thickness, (8, 8))
        turn = from_quaternion(rng.normal(size=4))
        limb.vertices = (limb.vertices + np.array([0, 0, length / 2])) @ turn
        parts.append(limb.apply_translation(0.6 * rng.choice(parts[0].vertices)))
    return trimesh.util.concatenate(parts)


def _lying(radii: np.ndarray, places: np.ndarray, flatness: float) -> trimesh.Trimesh:
    shape = _revolved(radii, places.tolist())
    shape.vertices = shape.vertices[:, [2, 0, 1]] * (1, 1, flatness)
    return shape


def _pen(rng: Generator) -> trimesh.Trimesh:
    """Or a screwdriver, or a brush."""
    radius, length, joint = rng.uniform((0.004, 0.11, 0.3), (0.012, 0.2, 0.7))
    shaft = rng.choice([1, 0.85, 0.35 if radius > 0.009 else 1])
    radii = radius * np.array([0.8, 1, 1, shaft, shaft, 0.2])
    return _lying(radii, length * np.array([0, 0.02, joint, joint + 0.01, 0.9, 1]), 1)


def _cutlery(rng: Generator) -> trimesh.Trimesh:
    handle, neck, head = rng.uniform((0.005, 0.003, 0.008), (0.011, 0.007, 0.022))
    radii = np.array([0.5 * handle, handle, neck, neck, 0.8 * head, head, 0.8 * head, 0.3 * head])
    start = rng.uniform(0.45, 0.7)
    places = np.array(
        [0, 0.05, start - 0.1, *(start + (1 - start) * np.array([0, 0.2, 0.5, 0.8, 1]))]
    )
    return _lying(radii, rng.uniform(0.13, 0.24) * places, 0.3)


_BUILDERS = dict(
    zip(KINDS, (_box, _slab, _can, _bottle, _cup, _dish, _lump, _toy, _pen, _cutlery), strict=True)
)

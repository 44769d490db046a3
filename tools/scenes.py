"""Meshes crowded on a table, as a flawed RGB-D camera would give them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import rays
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.cutouts import at_rest, hull_of
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.textures import drawing

SIZE = (640, 480)
TUMBLED_SHARE = REPRINTED_SHARE = 0.15
STACKED_SHARE = 0.3  # of those for which there is a flat top to lie on


@dataclass(frozen=True, eq=False)
class Shown:
    placement: Placement
    box: Box  # of all of it that is in the picture, hidden or not
    visible_box: Box
    visible: float  # the share of it that nothing hides


def cluttered_scene(meshes: Sequence[Mesh], rng: Generator) -> tuple[Frame, list[Shown]]:
    focal, distance = rng.uniform(520, 1080), rng.uniform(0.6, 1.25)
    intrinsics = Intrinsics(focal, focal, 319.5, 239.5)
    camera = about_axis((0, 0, 1), rng.normal(0, 0.2)) @ looking_from(0, rng.uniform(0.3, 1.3))
    table = np.array([0, 0.04, distance])
    slopes = rays(intrinsics, SIZE) @ camera[:2, 2] + camera[2, 2]
    depth = (table @ camera[:, 2] / slopes.clip(max=-1e-3)).clip(max=distance + rng.uniform(0.3, 2))
    frame = Frame(cv2.resize(drawing(rng), SIZE), depth, intrinsics)

    light, empty = Light.random(rng), Frame(frame.color, None, intrinsics)
    color, owners = frame.color.copy(), np.full(depth.shape, -1)
    drawn: list[tuple[Placement, np.ndarray]] = []
    for mesh, rotation, position in _arranged(meshes, rng):
        placement = Placement(mesh, camera @ rotation, camera @ position + table)
        alone, mask = render(empty, placement, light, _paint(mesh, rng))
        assert alone.depth is not None
        # No mesh is quite the shape of the real thing.
        dents = _waves(rng, 0.5 * mesh.radius * focal / distance) * rng.uniform(0, 0.025)
        shows = mask & (alone.depth < depth)
        depth[shows], owners[shows] = (alone.depth + mesh.radius * dents)[shows], len(drawn)
        color[shows] = _repainted(alone.color, shows, rng) if shows.any() else 0
        drawn.append((placement, mask))
    shown = [
        Shown(
            placement,
            _box(mask),
            _box(shows),
            shows.sum() / mask.sum() * _in_view(placement, intrinsics),
        )
        for number, (placement, mask) in enumerate(drawn)
        if (shows := owners == number).any()
    ]
    return Frame(_photographed(color, rng), _measured(depth, focal, rng), intrinsics), shown


def _arranged(meshes: Sequence[Mesh], rng: Generator) -> list[tuple[Mesh, np.ndarray, np.ndarray]]:
    """Each as near the middle as the others let it, so that many touch; some on others."""
    placed, footprints, flat_tops = [], list[np.ndarray](), list[np.ndarray]()
    for mesh in meshes:
        corners, downs, chances = hull_of(mesh)
        rotation, lift = Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(0, 0.06)
        if rng.random() > TUMBLED_SHARE:
            rotation, lift = at_rest(mesh, rng), 0
        turned, angle = corners @ rotation.T, rng.uniform(0, 2 * math.pi)
        outline = cv2.convexHull((1000 * turned[:, :2]).astype(np.float32))
        if rng.random() < STACKED_SHARE and flat_tops:
            top = flat_tops.pop()
            placed.append((mesh, rotation, top + np.array([0, 0, lift - turned[:, 2].min()])))
            continue
        for reach in np.arange(rng.uniform(0, 0.12), 0.6, 0.015):
            spot = reach * np.array([math.cos(angle), math.sin(angle)], np.float32)
            footprint = (outline + 1000 * spot).astype(np.float32)
            if not any(cv2.intersectConvexConvex(footprint, each)[0] > 0 for each in footprints):
                footprints.append(footprint)
                placed.append((mesh, rotation, np.append(spot, lift - turned[:, 2].min())))
                if (downs @ rotation[2] > 0.99) @ chances > 0.08:
                    flat_tops.append(np.append(spot, lift + np.ptp(turned[:, 2])))
                break
    return placed


def _paint(mesh: Mesh, rng: Generator) -> np.ndarray | None:
    """Where a scan is of one colour, its variation may only be the light that it was taken in."""
    if not mesh.is_painted:
        return rng.random(3)
    colors = mesh.sample(300, rng)[2] / 255
    is_plain = np.linalg.norm(colors.std(axis=0)) < 0.2
    return colors.mean(axis=0) if is_plain and rng.random() < 0.5 else None


def _in_view(placement: Placement, intrinsics: Intrinsics) -> float:
    whole = placement.box(intrinsics)
    part = whole.clipped(*SIZE)
    return min(part.width * part.height / (whole.width * whole.height), 1)


def _box(mask: np.ndarray) -> Box:
    return Box(*cv2.boundingRect(mask.astype(np.uint8)))


def _repainted(picture: np.ndarray, shows: np.ndarray, rng: Generator) -> np.ndarray:
    """A scan's colours are never quite the real thing's, which may shine, or have a newer label."""
    colors = picture[shows].astype(float)
    if rng.random() < REPRINTED_SHARE:
        is_new = _waves(rng, 30)[shows] > rng.uniform(-1, 0.5)
        colors[is_new] = np.roll(colors, rng.integers(len(colors)), axis=0)[is_new]
    colors += (_waves(rng, 20)[shows, None] - 1).clip(0, 1) * 150 * rng.random() ** 2
    grey = colors.mean(axis=1, keepdims=True)
    tinted = (grey + (colors - grey) * rng.uniform(0.55, 1.3)) * np.exp(rng.normal(0, 0.06, 3))
    return (tinted * np.exp(rng.normal(0, 0.2)) + rng.uniform(0, 20)).clip(0, 255)


def _photographed(color: np.ndarray, rng: Generator) -> np.ndarray:
    shadows = np.exp(_waves(rng, 50) * rng.uniform(0, 0.3))[..., None]
    stains = np.exp(np.dstack([_waves(rng, 14) for _ in range(3)]) * rng.uniform(0, 0.06))
    lit = (color / np.float32(255)) ** rng.uniform(0.75, 1.3) * shadows * stains
    lit *= np.exp(rng.normal(0, 0.08, 3) + rng.normal(0, 0.2))
    # Colour is never quite registered to depth.
    shift = np.column_stack([np.eye(2), rng.normal(0, 1.8, 2)])
    moved = cv2.warpAffine(255 * lit, shift, SIZE, borderMode=cv2.BORDER_REPLICATE)
    blurred = cv2.GaussianBlur(moved, (0, 0), rng.uniform(0.5, 1.6))
    return (blurred + rng.normal(0, rng.uniform(1, 6), color.shape)).clip(0, 255).astype(np.uint8)


def _measured(depth: np.ndarray, focal: float, rng: Generator) -> np.ndarray:
    depth, scale = depth.astype(np.float32), focal / 570
    # Edges are ragged, often too wide, and rounded off.
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in SIZE))
    ragged = rng.uniform(0.3, 1.2) * scale
    x, y = (each + ragged * _waves(rng, 4 * scale) for each in (x, y))
    depth = cv2.remap(depth, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.5:
        depth = cv2.erode(depth, np.ones((3, 3), np.uint8))
    depth = cv2.bilateralFilter(depth, 7, rng.uniform(0.004, 0.02), 2 * scale)
    steepness = np.hypot(*np.gradient(depth)) * focal / depth
    is_hole = steepness * np.exp(0.5 * _waves(rng, 5)) > rng.uniform(3, 12)
    is_hole |= _waves(rng, rng.uniform(8, 40)) > rng.uniform(1.1, 3)

    noise = rng.uniform(0.0003, 0.0025) * (_waves(rng, 3 * scale) + 0.5 * _waves(rng, 1))
    warp = rng.uniform(0.0003, 0.002) * (_waves(rng, 20 * scale) + 1.5 * _waves(rng, 120))
    depth = depth * (1 + rng.normal(0, 0.005)) + noise * depth**2 + warp * depth
    step = rng.uniform(0.0005, 0.003)  # of disparity, as metres at one metre
    return np.where(is_hole, 0, 1 / (np.round(1 / depth / step) * step))


def _waves(rng: Generator, pixels: float) -> np.ndarray:
    """Noise of about unit strength that is smooth over so many pixels."""
    shape = [math.ceil(side / pixels) + 1 for side in SIZE[::-1]]
    return cv2.resize(rng.standard_normal(shape, np.float32), SIZE, interpolation=cv2.INTER_CUBIC)

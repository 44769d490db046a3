"""Pictures of single things, to paste. Pasting one takes a tenth of the time of rendering it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.shapes import any_kind, made_up
from triathlon_ros.rendering.textures import any_color, waves

SIDE = 176
ELEVATIONS = (math.radians(12), math.radians(90))
UPRIGHT_SHARE = 0.55
LEANING_SHARE = 0.08


@dataclass(frozen=True, eq=False)
class Cutout:
    """An object with its opacity. Coordinates are in its own pixels."""

    pixels: np.ndarray  # red, green and blue times the opacity, and the opacity
    metres: float  # of a pixel
    footprint: np.ndarray  # the corners of the part of the table that it takes up
    elevation: float | None = None  # of the camera above the table; None fits any
    is_flat: bool = False  # so it may be turned any way, and lies under its neighbours
    top: np.ndarray | None = None  # where another thing can lie on it
    height_map: np.ndarray | None = None  # metres behind the middle of its footprint
    is_clear: bool = False
    label: str = ''


def of_mesh(mesh: Mesh, upright: np.ndarray, rng: Generator, stands: bool = False) -> Cutout:
    """`upright` turns the mesh so that z is up. Unless it `stands`, it may lie on any side."""
    rotation = about_axis((0, 0, 1), rng.uniform(0, 7)) @ upright
    if not stands and rng.random() > UPRIGHT_SHARE:
        rotation = at_rest(mesh, rng)
    if rng.random() < LEANING_SHARE:
        rotation = about_axis(np.append(rng.normal(size=2), 0), rng.uniform(0, 0.7)) @ rotation
    elevation, distance = rng.uniform(*ELEVATIONS), rng.uniform(5, 12) * mesh.radius
    camera, focal = looking_from(0, elevation), SIDE * distance / (2.1 * mesh.radius)
    intrinsics = Intrinsics(focal, focal, (SIDE - 1) / 2, (SIDE - 1) / 2)
    placement = Placement(mesh, camera @ rotation, np.array([0, 0, distance]))
    paint = None if mesh.is_painted else any_color(rng) / 255
    empty = Frame(np.zeros((SIDE, SIDE, 3), np.uint8), None, intrinsics)
    frame, mask = render(empty, placement, Light.random(rng), paint)
    assert frame.depth is not None

    def in_picture(points: np.ndarray) -> np.ndarray:
        seen = points @ camera.T + placement.position
        return (focal * seen[:, :2] / seen[:, 2:] + intrinsics.cx).astype(np.float32)

    corners, sides, shares = hull_of(mesh)
    corners = corners @ rotation.T
    low, high = corners[:, 2].min(), corners[:, 2].max()
    has_top = (sides @ rotation[2] > 0.99) @ shares > 0.12
    height_map = np.where(mask, frame.depth - distance - low * camera[2, 2], 0)
    return Cutout(
        np.dstack([frame.color, 255 * mask.astype(np.uint8)]),
        distance / focal,
        cv2.convexHull(in_picture(corners * (0.9, 0.9, 0) + (0, 0, low)))[:, 0],
        elevation,
        top=in_picture(np.array([[0, 0, high]]))[0] if has_top else None,
        height_map=height_map.astype(np.float16),
    )


def of_photo(color: np.ndarray, opacity: np.ndarray, metres: float, is_flat: bool) -> Cutout:
    """`metres` is the size of a pixel. A thing that isn't flat stands on its lowest part."""
    left, top, width, height = cv2.boundingRect((opacity > 0.1).astype(np.uint8))
    pixels = _premultiplied(color, opacity)[top : top + height, left : left + width]
    points = np.argwhere(pixels[..., 3] > 25)[:, ::-1].astype(np.float32)
    if not is_flat:
        points[:, 1] = points[:, 1].clip(min=height - 0.6 * min(width, height))
    return Cutout(pixels.copy(), metres, cv2.convexHull(points)[:, 0], is_flat=is_flat)


def made_up_thing(photos: Sequence[np.ndarray], rng: Generator) -> Cutout:
    """Some are of glass or of steel."""
    kind = any_kind(rng)
    mesh = made_up(kind, photos, rng)
    cutout = of_mesh(mesh, np.eye(3), rng, stands=kind not in ('box', 'can', 'bottle', 'cup'))
    if rng.random() < {'cup': 0.3, 'bottle': 0.2, 'dish': 0.05}.get(kind, 0):
        return _of_glass(cutout, rng)
    if rng.random() < {'cutlery': 0.65, 'can': 0.08, 'dish': 0.1, 'cup': 0.1}.get(kind, 0):
        opacity = cutout.pixels[..., 3] / 255
        steel = rng.uniform(90, 180) + rng.uniform(25, 70) * _reflections(cutout, rng)
        return replace(cutout, pixels=_premultiplied(steel[..., None].repeat(3, 2), opacity))
    return cutout


def at_rest(mesh: Mesh, rng: Generator) -> np.ndarray:
    """A rotation that lays it on one of its sides, on a table whose z is up."""
    _, downs, chances = hull_of(mesh)
    resting = Rotation.align_vectors([(0, 0, -1)], [rng.choice(downs, p=chances)])[0]
    return about_axis((0, 0, 1), rng.uniform(0, 7)) @ resting.as_matrix()


@lru_cache(64)  # It keeps the meshes alive, and Embree crashes with about a thousand.
def hull_of(mesh: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its convex hull's vertices and face normals, and the chance that it rests on each face."""
    hull = ConvexHull(mesh.vertices)
    first, second, third = mesh.vertices[hull.simplices].astype(float).transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    return mesh.vertices[hull.vertices], hull.equations[:, :3], areas / areas.sum()


def _reflections(cutout: Cutout, rng: Generator) -> np.ndarray:
    """Streaks that follow its shape."""
    rim = cv2.GaussianBlur(cutout.pixels[..., 3] / np.float32(255), (0, 0), rng.uniform(2, 6))
    return np.sin(rng.uniform(4, 12) * rim + 1.5 * waves((SIDE, SIDE), 16, 60, rng))


def _of_glass(cutout: Cutout, rng: Generator) -> Cutout:
    """It shows at its edges and in its glints."""
    assert cutout.height_map is not None
    mask = cutout.pixels[..., 3] > 0
    slope = (
        np.hypot(*np.gradient(np.where(mask, cutout.height_map, 1).astype(float))) / cutout.metres
    )
    edges = cv2.GaussianBlur((slope / 6).clip(0, 1), (0, 0), 1.2)
    streaks = _reflections(cutout, rng)
    opacity = rng.uniform(0.1, 0.3) + rng.uniform(0.4, 0.9) * edges + 0.3 * (streaks > 0.95)
    color = (rng.uniform(110, 190) + 90 * streaks)[..., None] * np.exp(rng.normal(0, 0.05, 3))
    return replace(cutout, pixels=_premultiplied(color, opacity.clip(0, 1) * mask), is_clear=True)


def _premultiplied(color: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    whole = np.dstack([color.clip(0, 255), np.full(opacity.shape, 255)])
    return (whole * opacity[..., None]).astype(np.uint8)

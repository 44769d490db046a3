"""Random views of a mesh, as a camera with its flaws would give them. Each is drawn when read."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator, default_rng

from triathlon_ros.datasets.sample import ImageFiles, Sample, digest_of, read_mesh
from triathlon_ros.frames.files import MILLIMETRE, picture_size
from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.textures import drawing

RENDERED_SIDE = 112
# The picture is then shrunk to between these sides, as for a far object or a coarse camera.
SIDES = (40, 112)
WINDOW_IN_RADII = 2.8
# Some views are so close that the picture cuts the object off.
CLOSE_SHARE, CLOSEST_IN_RADII = 0.2, 1.3
DISTANCE_IN_RADII = (4, 24)
# Things mostly stand upright, below the camera. The other views come from any side.
FROM_ABOVE, STEEPEST = 0.8, math.radians(85)
DEPTH_NOISE = 0.0015  # metres at one metre; it grows with the square of the distance
MAX_NOISE_IN_RADII = 0.03

_cached_mesh = cache(read_mesh)


class RenderedView:
    has_depth = True

    def __init__(self, mesh: Mesh, upright: np.ndarray, file: Path, number: int, seed: int) -> None:
        """`upright` turns the mesh so that z is up."""
        self._file, self._number, self._seed = file, number, [seed, number]
        rng = default_rng([*self._seed, 0])
        is_above = rng.random() < FROM_ABOVE
        elevation = rng.uniform(0, STEEPEST) if is_above else math.asin(rng.uniform(-1, 1))
        rotation = looking_from(rng.uniform(0, 2 * math.pi), elevation) @ upright
        distance = _log_uniform(DISTANCE_IN_RADII, rng)
        self._placement = Placement(mesh, rotation, np.array([0, 0, distance * mesh.radius]))
        is_close = rng.random() < CLOSE_SHARE
        window = rng.uniform(CLOSEST_IN_RADII, 2) if is_close else WINDOW_IN_RADII
        focal, middle = RENDERED_SIDE * distance / window, (RENDERED_SIDE - 1) / 2
        self._camera = Intrinsics(focal, focal, middle, middle)
        self._side = round(_log_uniform(SIDES, rng))
        self._silhouette: np.ndarray | None = None

    def sample(self, label: str, group: str) -> Sample:
        box = self._placement.box(self._shrunk_camera()).clipped(self._side, self._side)
        # A sheet that is seen edge on still gets a box.
        box = replace(box, width=max(box.width, 1), height=max(box.height, 1))
        rotation, translation = self._placement.rotation, self._placement.translation
        return Sample(self, label, group, box, rotation, self.silhouette, translation=translation)

    def load(self, with_depth: bool = True) -> Frame:
        rng, mesh = default_rng([*self._seed, 1]), self._placement.mesh
        large, small = (RENDERED_SIDE, RENDERED_SIDE), (self._side, self._side)
        distance = self._placement.position[2]
        wall = distance + mesh.radius * cv2.resize(rng.uniform(1, 4, (3, 3)), large)
        background = Frame(_backdrop(large, rng), wall, self._camera)
        paint = None if mesh.is_painted else _any_paint(rng)
        frame, silhouette = render(background, self._placement, Light.random(rng), paint)

        covered = cv2.resize(silhouette.astype(np.float32), small, interpolation=cv2.INTER_AREA)
        self._silhouette = covered >= min(0.5, covered.max())
        color = cv2.resize(frame.color, small, interpolation=cv2.INTER_AREA)
        if not with_depth or frame.depth is None:
            return Frame(color, None, self._shrunk_camera())
        depth = cv2.resize(frame.depth, small, interpolation=cv2.INTER_NEAREST_EXACT)
        noise = min(DEPTH_NOISE * distance**2, MAX_NOISE_IN_RADII * mesh.radius) * rng.random()
        return Frame(color, depth + rng.normal(0, noise, small), self._shrunk_camera())

    def digest(self, with_depth: bool = True) -> str:
        return digest_of(f'{self._placement.mesh.digest} {self._seed}'.encode())

    def silhouette(self) -> np.ndarray:
        if self._silhouette is None:
            self.load(with_depth=False)
        return np.asarray(self._silhouette)

    def _shrunk_camera(self) -> Intrinsics:
        return self._camera.scaled(self._side / RENDERED_SIDE, self._side / RENDERED_SIDE)

    def __str__(self) -> str:
        return f'{self._file} (view {self._number})'


def projected_silhouette(
    model: Path, files: ImageFiles, rotation: np.ndarray, translation: np.ndarray
) -> np.ndarray:
    """Where a real picture shows a mesh in millimetres, whose pose in it is known."""
    mesh, (width, height) = _cached_mesh(model, MILLIMETRE), picture_size(files.color).shown
    empty = Frame(np.zeros((height, width, 3), np.uint8), None, files.intrinsics)
    placement = Placement(mesh, rotation, translation - rotation @ mesh.origin)
    return render(empty, placement, Light())[1]


def _log_uniform(limits: tuple[float, float], rng: Generator) -> float:
    return math.exp(rng.uniform(*np.log(limits)))


def _backdrop(size: tuple[int, int], rng: Generator) -> np.ndarray:
    """Real clutter, with its print and its shadows, has more contrast than a drawing."""
    picture = cv2.resize(drawing(rng), size)[..., rng.permutation(3)]
    stretched = (picture - picture.mean()) * rng.uniform(1, 3) + rng.uniform(50, 170)
    return stretched.clip(0, 255).astype(np.uint8)


def _any_paint(rng: Generator) -> np.ndarray:
    grey = rng.uniform(0.1, 0.9)
    return grey + rng.random() * (rng.uniform(0.05, 0.95, 3) - grey)

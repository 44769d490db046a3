"""Two seconds on a table, filmed by hand: what a tracker must cope with."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import trimesh
from numpy.random import default_rng

from tools.scenes import SIZE, Shown, _box, _measured
from triathlon_ros.frames.frame import SECOND, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import rays
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.textures import drawing

SECONDS = 2
LENS = Intrinsics(600, 600, 319.5, 239.5)
UP = (0, 0, 1)


@dataclass(frozen=True, eq=False)
class Shot:
    frame: Frame
    shown: list[Shown]  # the two that cross, the lifted one and the hidden one


def moving_scene(meshes: Sequence[Mesh], rate: float = 30, seed: int = 0) -> Iterator[Shot]:
    """Of three meshes. Two copies of the first cross, one behind the other, at up to 0.35 m/s.

    The second is lifted, tilted and turned. The third stands still, and a board hides it for a
    while. All along, the camera swings round the table, closes in and shakes.
    """
    rng = default_rng(seed)
    cloth, light = cv2.resize(drawing(rng), (800, 800)), Light.random(rng)
    elevation, spins = rng.uniform(0.35, 0.6), rng.uniform(0, 7, 4)
    board = Mesh(trimesh.creation.box((0.01, 0.2, 0.3)), 1)
    for number in range(round(SECONDS * rate)):
        time = number / rate
        shake = about_axis((1, 2, 1), 0.025 * math.sin(7 * time))
        camera = shake @ looking_from(0.15 * (time - 1), elevation)
        table = shake @ (0, 0.05, 1.05 - 0.05 * time)
        placements = [
            Placement(mesh, camera @ rotation, camera @ position + table)
            for mesh, rotation, position in _staged(meshes, board, spins, time)
        ]
        frame = _table(cloth, camera, table)
        owners, areas = np.full(SIZE[::-1], -1), []
        for index, placement in enumerate(placements):
            paint = None if placement.mesh.is_painted else np.array([0.8, 0.6, 0.5])
            alone, mask = render(Frame(frame.color, None, LENS), placement, light, paint)
            assert alone.depth is not None and frame.depth is not None
            shows = mask & (alone.depth < frame.depth)
            frame.color[shows], frame.depth[shows] = alone.color[shows], alone.depth[shows]
            owners[shows] = index
            areas.append(mask)
        shown = [
            Shown(each, _box(mask), _box(owners == i), (owners == i).sum() / max(mask.sum(), 1))
            for i, (each, mask) in enumerate(zip(placements[:-1], areas, strict=False))
        ]
        assert frame.depth is not None
        # The same seed gives the same camera's flaws in every frame.
        depth = _measured(frame.depth, LENS.fx, default_rng(seed))
        depth *= 1 + 0.0007 * rng.standard_normal(depth.shape, np.float32)
        noise = 3 * rng.standard_normal(frame.color.shape, np.float32)
        color = (cv2.GaussianBlur(frame.color, (0, 0), 0.8) + noise).clip(0, 255).astype(np.uint8)
        yield Shot(Frame(color, depth, LENS, SECOND + round(time * SECOND), 'camera'), shown)


def _staged(
    meshes: Sequence[Mesh], board: Mesh, spins: np.ndarray, time: float
) -> list[tuple[Mesh, np.ndarray, np.ndarray]]:
    """On the table, whose x points to the camera and y to its right."""
    twin, lifted, hidden = meshes
    done = (1 - math.cos(math.pi * time / SECONDS)) / 2
    across, lane = 0.44 * (done - 0.5), float(np.hypot(*twin.extents[:2])) / 2 + 0.005
    raised = math.sin(math.pi * done)
    tilt = about_axis((1, 0.5, 0), 0.6 * raised)
    # The board comes down, stays for a moment, and goes up again.
    above = 0.4 * min(max(abs(time - 1.05) - 0.2, 0) / 0.5, 1.5)
    stage = [
        (twin, about_axis(UP, spins[0] + done), (0.08 + lane, across - 0.06, 0)),
        (twin, about_axis(UP, spins[1]), (0.08 - lane, -across - 0.06, 0)),
        (lifted, tilt @ about_axis(UP, spins[2] + 2 * done), (-0.3, -0.2 * done, 0.12 * raised)),
        (hidden, about_axis(UP, spins[3]), (-0.17, 0.33, 0)),
        (board, np.eye(3), (-0.04, 0.3, above)),
    ]
    return [(mesh, turn, np.add(at, (0, 0, mesh.extents[2] / 2))) for mesh, turn, at in stage]


def _table(cloth: np.ndarray, camera: np.ndarray, middle: np.ndarray) -> Frame:
    slopes = rays(LENS, SIZE) @ camera[:2, 2] + camera[2, 2]
    depth = (middle @ camera[:, 2] / slopes.clip(max=-1e-3)).clip(max=3)
    to_pixels = LENS.matrix() @ np.column_stack([camera[:, :2] / 500, middle])
    color = cv2.warpPerspective(cloth, to_pixels, SIZE, borderMode=cv2.BORDER_REFLECT)
    return Frame(color, depth, LENS)

"""A table before the robot, with the tugboat among other things. Lengths are in millimetres."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import trimesh
from numpy.random import default_rng
from trimesh import creation, transformations

from tools.scenes import SIZE, _measured
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.tugboat import block, painted, tugboat

LENS, HEIGHT = Intrinsics(615, 615, 319.5, 239.5), 740
# The pose of the camera's optical frame in base_link, in metres.
MOUNT = RigidTransform(looking_from(math.pi, 0.66).T, np.array([0.12, 0, 1.2]))
OAK, WHITE, STEEL = (142, 116, 88), (232, 230, 222), (176, 180, 186)


def table(boat: RigidTransform | None) -> Frame:
    """With the depth of a flawed camera. `boat` is its pose in base_link, if it is there."""
    parts = [*_room(), *(thing.apply_translation((0, 0, HEIGHT)) for thing in _things())]
    if boat:
        parts.append(tugboat())
        parts[-1].vertices = boat(parts[-1].vertices * MILLIMETRE) / MILLIMETRE
    shape = trimesh.util.concatenate(parts)
    position = (shape.bounds.mean(axis=0) * MILLIMETRE - MOUNT.translation) @ MOUNT.rotation
    frame = _shown(Placement(Mesh(shape, MILLIMETRE), MOUNT.rotation.T, position), SIZE, LENS)
    assert frame.depth is not None
    depth = _measured(frame.depth, LENS.fx, default_rng(2))
    return replace(frame, color=cv2.GaussianBlur(frame.color, (0, 0), 0.5), depth=depth)


def boat_on_the_table(x: float, y: float, degrees: float) -> RigidTransform:
    """In base_link, and so in metres."""
    turn = transformations.rotation_matrix(math.radians(degrees), (0, 0, 1))[:3, :3]
    return RigidTransform(turn, np.array([x, y, HEIGHT * MILLIMETRE]))


def portrait(side: int) -> Frame:
    """Of the boat alone. Where depth is zero, there is no boat."""
    placement = Placement(Mesh(tugboat(), MILLIMETRE), looking_from(0.9, 0.4), np.array([0, 0, 1]))
    return _shown(placement, (side, side), Intrinsics(4.6 * side, 4.6 * side, side / 2, side / 2))


def _shown(placement: Placement, size: tuple[int, int], intrinsics: Intrinsics) -> Frame:
    empty = Frame(np.zeros((*size[::-1], 3), np.uint8), None, intrinsics)
    return render(empty, placement, Light(ambient=0.5))[0]


def _room() -> list[trimesh.Trimesh]:
    return [
        block((2000, 6000, 20), (128, 124, 120), (1500, 0, -10)),
        block((20, 6000, 1200), (208, 208, 200), (2400, 0, 600)),
        block((850, 1500, 40), OAK, (825, 0, HEIGHT - 20)),
    ]


def _things() -> list[trimesh.Trimesh]:
    lying = transformations.rotation_matrix(math.pi / 2, (1, 0, 0))
    mug = [
        _turned([(40, 0), (42, 95), (37, 95), (35, 8)], (44, 104, 170)),
        painted(creation.torus(26, 6, transform=lying), (44, 104, 170), (48, 0, 50)),
    ]
    can = [_turned([(34, 0), (34, 110)], STEEL), _turned([(34.5, 12), (34.5, 98)], (200, 52, 44))]
    bottle = [
        _turned([(33, 0), (35, 120), (28, 150), (13, 175), (13, 190)], (70, 140, 86)),
        _turned([(15, 190), (15, 206)], WHITE),
        _turned([(35, 40), (35.5, 105)], WHITE),
    ]
    carton = [
        block((56, 130, 170), (236, 190, 60), (0, 0, 85)),
        block((57, 96, 60), (150, 50, 40), (0, 0, 110)),
    ]
    bowl = [_turned([(34, 0), (62, 22), (76, 54), (72, 54), (58, 24), (32, 6)], WHITE)]
    orange = [painted(creation.icosphere(3, 37), (240, 130, 36), (0, 0, 37))]
    places = [
        (mug, 620, 195, 110),
        (can, 930, 70, 0),
        (bottle, 860, -280, 0),
        (carton, 870, 275, 25),
        (bowl, 630, -225, 0),
        (orange, 880, -120, 0),
    ]
    return [
        trimesh.util.concatenate(parts)
        .apply_transform(transformations.rotation_matrix(math.radians(degrees), (0, 0, 1)))
        .apply_translation((x, y, 0))
        for parts, x, y, degrees in places
    ]


def _turned(profile: Sequence[tuple[float, float]], color: Sequence[int]) -> trimesh.Trimesh:
    """As on a lathe, from radii and heights."""
    closed = [(0, profile[0][1]), *profile, (0, profile[-1][1])]
    return painted(creation.revolve(closed, sections=64), color)

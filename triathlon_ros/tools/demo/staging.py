"""Put the tugboat into a frame, or into a room that is rendered whole."""

from __future__ import annotations

import math

import numpy as np
import trimesh

from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.lens import ray, ray_to_camera
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.rendering.renderer import Light, Placement, looking_from, render
from triathlon_ros.rendering.tugboat import block, tugboat

# Where it floats in a frame: a share of the width and of the height, and metres away.
PLACE, DISTANCE, ELEVATION = (0.14, 0.84), 1.2, math.radians(25)
ROOM_CAMERA, ROOM_SIZE = Intrinsics(525, 525, 319.5, 239.5), (640, 480)
OAK, WALNUT = (178, 134, 88), (104, 70, 46)


def with_tugboat(frame: Frame, heading: float) -> tuple[Frame, Box, Placement]:
    """The frame, the boat's box and its pose. `heading` is in radians."""
    camera = frame.intrinsics
    assert camera is not None
    spot = Box(PLACE[0] * frame.size[0], PLACE[1] * frame.size[1], 1, 1)
    rotation = ray_to_camera(spot, camera) @ looking_from(heading, ELEVATION)
    placement = Placement(
        Mesh(tugboat(), MILLIMETRE), rotation, DISTANCE * ray(camera, *spot.center)
    )
    return (
        render(frame, placement, Light())[0],
        placement.box(camera).clipped(*frame.size),
        placement,
    )


def room() -> tuple[Frame, Box]:
    """The boat on a table, and its box."""
    boat = tugboat()
    boat.apply_transform(trimesh.transformations.rotation_matrix(-0.9, (0, 0, 1)))
    boat.apply_translation((330, 150, 740))
    shape = trimesh.util.concatenate([boat, *_furniture()])
    rotation, eye = looking_from(0.3, 0.4), np.array([1600, 380, 1350])

    def placed(part: trimesh.Trimesh) -> Placement:
        position = rotation @ (part.bounds.mean(axis=0) - eye) * MILLIMETRE
        return Placement(Mesh(part, MILLIMETRE), rotation, position)

    empty = Frame(np.zeros((*ROOM_SIZE[::-1], 3), np.uint8), None, ROOM_CAMERA)
    frame, _ = render(empty, placed(shape), Light())
    return frame, placed(boat).box(ROOM_CAMERA).clipped(*ROOM_SIZE)


def _furniture() -> list[trimesh.Trimesh]:
    parts = [
        block((5000, 11000, 20), (150, 140, 128), (-500, 0, -10)),
        block((20, 11000, 2600), (214, 212, 200), (-2400, 0, 1300)),
        block((40, 11000, 110), (240, 240, 236), (-2380, 0, 55)),
        block((50, 860, 2050), (150, 104, 66), (-2380, 700, 1025)),
        block((60, 120, 25), (200, 200, 205), (-2330, 380, 1000)),
        block((900, 1100, 40), OAK, (50, 0, 720)),
    ]
    parts += [block((60, 60, 700), OAK, (x, y, 350)) for x in (-350, 450) for y in (-500, 500)]
    for x, y in ((-750, -150), (-50, -1000)):
        parts.append(block((420, 420, 35), WALNUT, (x, y, 450)))
        for side in (y - 190, y + 190):
            parts.append(block((40, 40, 450), WALNUT, (x + 190, side, 225)))
            parts.append(block((40, 40, 950), WALNUT, (x - 190, side, 475)))
        parts += [block((25, 400, 75), WALNUT, (x - 190, y, z)) for z in (640, 770, 900)]
    return parts

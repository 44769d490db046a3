"""Plain, sharp and periodic scenes, as a simulator renders them. It needs Embree."""

import numpy as np
from trimesh import creation

from triathlon_ros import Frame, Intrinsics
from triathlon_ros.frames.intrinsics import rays
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.mesh import Mesh, looking_from

SIZE, LENS = (640, 480), Intrinsics(600, 600, 319.5, 239.5)
GREY, BLUE = (150, 150, 150), (40, 70, 170)


def blocks(*bounds):
    first, *others = (creation.box(bounds=np.reshape(each, (2, 3))) for each in bounds)
    return sum(others, first)


def open_bin(x=200, y=150, height=120, wall=4):
    return blocks(
        (-x, -y, 0, x, y, wall),
        (-x, -y, 0, wall - x, y, height),
        (x - wall, -y, 0, x, y, height),
        (-x, -y, 0, x, wall - y, height),
        (-x, y - wall, 0, x, y, height),
    )


def bracket():
    return blocks((-60, -30, 0, 60, 30, 8), (-60, -30, 0, -52, 30, 60), (20, 22, 0, 60, 30, 30))


def holes(x, y):
    """Of 16 mm, every 50 mm."""
    return np.where(np.hypot(x % 50 - 25, y % 50 - 25) < 8, 0.2, 1)


def workcell(
    things=(), pattern=None, table=GREY, distance=0.6, tilt=0, spin=0, noise=0.001, shading=0.4
):
    """`things` are shapes in millimetres, with colours. With no `tilt` the camera looks down."""
    camera = looking_from(0, np.pi / 2 - tilt) @ about_axis((0, 0, 1), spin)
    eye = -np.array([0, 0, distance]) @ camera
    directions = np.dstack([rays(LENS, SIZE), np.ones(SIZE[::-1])]).reshape(-1, 3) @ camera
    depth = -eye[2] / directions[:, 2].clip(max=-0.15)
    x, y, _ = 1000 * (eye + directions * depth[:, None]).T
    if pattern is holes:
        depth += 0.015 * (holes(x, y) < 1)
    color = np.outer(pattern(x, y) if pattern else np.ones(len(x)), table)
    for shape, paint in things:
        mesh = Mesh(shape, 0.001)
        hits = mesh.cast(eye + mesh.origin, directions)
        rows = np.flatnonzero(hits.is_hit)
        light = 1 - shading + shading * np.abs(hits.normals @ (0.3, 0.2, 0.93))
        is_nearer = hits.distances < depth[rows]
        depth[rows[is_nearer]] = hits.distances[is_nearer]
        color[rows[is_nearer]] = np.outer(light, paint)[is_nearer]
    depth += np.random.default_rng(0).normal(0, noise, depth.shape)
    return Frame(color.reshape(*SIZE[::-1], 3).astype(np.uint8), depth.reshape(SIZE[::-1]), LENS)

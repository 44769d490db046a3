"""Meshes on a table, seen through any lens. It needs Embree."""

from dataclasses import dataclass

import cv2
import numpy as np
import trimesh

from triathlon_ros import Box, Frame, Intrinsics
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.frames.intrinsics import rays
from triathlon_ros.frames.transforms import about_axis, from_quaternion
from triathlon_ros.rendering.mesh import Mesh, looking_from

SIZE, LENS = (400, 300), Intrinsics(420, 420, 199.5, 149.5)
CAMERA, TABLE = looking_from(0, 0.7), np.array([0, 0.03, 0.62])
RED, BLUE, YELLOW = (200, 40, 40), (40, 60, 200), (230, 210, 50)


@dataclass
class Seen:
    frame: Frame
    box: Box
    rotation: np.ndarray
    origin: np.ndarray
    points: np.ndarray

    def error(self, pose):
        """ADD, in metres."""
        moved = self.points @ (from_quaternion(pose.orientation) - self.rotation).T
        return np.linalg.norm(moved + pose.origin - self.origin, axis=1).mean()


def printed(shape, *colors):
    """With a colour for each quarter around z, as far as they go."""
    shape = shape.subdivide_to_size(12)
    x, y, _ = shape.triangles_center.T
    shape.visual.face_colors = np.array(colors)[((x > 0) + 2 * (y > 0)) % len(colors)]
    return shape


def can(*colors):
    shape = trimesh.creation.cylinder(33, 110, sections=48)
    return printed(shape, *colors) if colors else shape


def mug():
    return can() + trimesh.creation.box((40, 14, 60)).apply_translation((50, 0, 0))


def on_table(shape, spin=0.6, place=(0, 0), intrinsics=LENS, lift=0):
    """`shape` is in millimetres, and stands on its lowest point. The rest is in metres."""
    mesh, rotation = Mesh(shape, 0.001), CAMERA @ about_axis((0, 0, 1), spin)
    middle = TABLE + CAMERA @ (*place, lift + mesh.extents[2] / 2)
    directions = np.dstack([rays(intrinsics, SIZE), np.ones(SIZE[::-1])]).reshape(-1, 3)
    depth = TABLE @ CAMERA[:, 2] / (directions @ CAMERA[:, 2]).clip(max=-0.15)
    rng = np.random.default_rng(0)
    color = cv2.resize(rng.uniform(90, 170, (30, 40, 3)), SIZE).reshape(-1, 3)
    hits = mesh.cast(-middle @ rotation, directions @ rotation)
    light = 0.8 - 0.2 * (hits.normals @ rotation[1])
    depth[hits.is_hit], color[hits.is_hit] = hits.distances, 255 * hits.colors * light[:, None]
    depth += rng.normal(0, 0.001, depth.shape)
    frame = Frame(
        color.reshape(*SIZE[::-1], 3).astype(np.uint8), depth.reshape(SIZE[::-1]), intrinsics
    )
    box = Box(*cv2.boundingRect(hits.is_hit.reshape(SIZE[::-1]).astype(np.uint8)))
    return Seen(frame, box, rotation, middle + rotation @ mesh.origin, shape.vertices / 1000)


def together(first, *others):
    """One frame of several things that are each `on_table`."""
    color, depth = first.frame.color.copy(), first.frame.depth.copy()
    for each in others:
        is_nearer = each.frame.depth < depth  # All have the same noise.
        color[is_nearer], depth[is_nearer] = (
            each.frame.color[is_nearer],
            each.frame.depth[is_nearer],
        )
    return Frame(color, depth, first.frame.intrinsics)


def as_models(shapes, folder):
    for label, shape in shapes.items():
        shape.export(folder / f'{label}.ply')
    return read_models(folder)

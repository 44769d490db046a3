"""Rooms of upright blocks, whose true sizes and supports are known. Metres; z is up, y ahead."""

from dataclasses import dataclass

import cv2
import numpy as np

from triathlon_ros import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import rays
from triathlon_ros.frames.transforms import about_axis


@dataclass(frozen=True)
class Block:
    foot: tuple  # the middle of its underside
    size: tuple
    color: tuple = (200, 40, 40)
    turn: float = 0.0
    has_depth: bool = True

    @property
    def center(self):
        return np.add(self.foot, (0, 0, self.size[2] / 2))


FLOOR = Block((0, 0, -0.1), (9, 9, 0.1), (90, 100, 110))
WALL = Block((0, 1.5, 0), (9, 0.1, 3), (220, 220, 210))
TABLE = Block((0, 0.85, 0.67), (1.2, 0.8, 0.03), (170, 140, 100))


@dataclass
class View:
    frame: Frame
    boxes: dict  # by block
    rotation: np.ndarray  # room to camera
    eye: np.ndarray

    def in_room(self, point):
        return np.array(point) @ self.rotation + self.eye


def view_of(blocks, eye=(0, 0.2, 1.25), pitch=40, roll=0, size=(320, 240), distortion=()):
    """`pitch` is downwards, in degrees."""
    intrinsics = Intrinsics(0.9 * size[0], 0.9 * size[0], size[0] / 2, size[1] / 2, distortion)
    rotation = about_axis((0, 0, 1), np.radians(roll)) @ about_axis(
        (1, 0, 0), np.radians(90 + pitch)
    )
    directions = np.insert(rays(intrinsics, size), 2, 1, axis=2).reshape(-1, 3) @ rotation
    depth, owners = np.full(len(directions), 70.0), np.full(len(directions), -1)
    color = np.zeros((len(directions), 3))
    for index, block in enumerate(blocks):
        turn = about_axis((0, 0, 1), block.turn)
        start, steps = ((eye - block.center) @ turn)[:, None], (directions @ turn).T + 1e-12
        half = np.sign(steps) * np.array(block.size)[:, None] / 2
        entries, exits = (-half - start) / steps, (half - start) / steps
        entry = entries.max(axis=0)
        is_hit = (entry > 0) & (entry < exits.min(axis=0)) & (entry < depth)
        depth[is_hit], owners[is_hit] = entry[is_hit], index
        color[is_hit] = np.outer(0.8 + 0.1 * entries[:, is_hit].argmax(axis=0), block.color)
    rng, shape = np.random.default_rng(0), size[::-1]
    depth += rng.normal(0, 0.001, depth.shape) * np.minimum(depth, 4) ** 2
    depth[np.isin(owners, [i for i, block in enumerate(blocks) if not block.has_depth])] = 0
    color = (color + rng.normal(0, 1.5, color.shape)).clip(0, 255).astype(np.uint8)
    boxes = {
        block: Box(*cv2.boundingRect((owners == index).reshape(shape).astype(np.uint8)))
        for index, block in enumerate(blocks)
    }
    frame = Frame(color.reshape(*shape, 3), depth.reshape(shape), intrinsics)
    return View(frame, boxes, rotation, np.array(eye))

"""A planner for a parallel gripper that comes from above. It uses only the public client."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, Protocol

import numpy as np

from triathlon_ros import Answer, TriathlonError

# Metres. A finger is WIDTH wide and THICKNESS thick, and the fingers close along the gripper's x.
OPENING, WIDTH, THICKNESS = 0.07, 0.016, 0.006
CLEARANCE, BITE, FLOOR = 0.004, 0.02, 0.002
TRIES = 4  # looks in a row that lift nothing, before it gives up

Clouds = list[np.ndarray]  # N x 3 points of each thing, in the robot's frame


@dataclass(frozen=True)
class Grasp:
    position: np.ndarray  # between the fingertips
    yaw: float
    opening: float


class Robot(Protocol):
    reach: np.ndarray  # the largest x and y that a finger may have, to either side

    @property
    def camera(self) -> np.ndarray:
        """4 x 4: from the camera's frame to the robot's."""

    def pick(self, grasp: Grasp) -> bool: ...

    def move_camera(self) -> None: ...


def empty(robot: Robot, eyes: Any, things: Callable[[], Clouds] | None = None) -> None:
    """Pick while anything can be. Without `things`, it takes whatever `tabletop` outlines."""
    failed, misses = list[Grasp](), 0
    while misses < TRIES:
        seen = [_placed(each.points, robot.camera) for each in _found(eyes, 'tabletop')]
        grasp = plan(things() if things else seen, seen, robot.reach, failed)
        if grasp and robot.pick(grasp):
            misses = 0
        else:
            failed, misses = [*failed, grasp] if grasp else failed, misses + 1
            robot.move_camera()


def posed(robot: Robot, eyes: Any, task: str) -> Callable[[], Clouds]:
    """The whole surface of each mesh or scan that the task finds, with its hidden sides."""
    points = cache(lambda label: eyes.get_model(task, label).points[::4])
    return lambda: [
        _placed(points(each.label), robot.camera @ each.follow_up.pose.matrix)
        for each in _found(eyes, task)
    ]


def _found(eyes: Any, task: str) -> list[Any]:
    try:
        answer: Answer = eyes.detect_objects(task=task, masks=True)
    except TriathlonError:  # It isn't sure, so this look moves nothing.
        return []
    return [each for each in answer.detections or () if each.points is not None]


def _placed(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def plan(things: Clouds, seen: Clouds, reach: np.ndarray, failed: Sequence[Grasp]) -> Grasp | None:
    """The cheapest grasp whose fingers come down past everything."""
    things = [e for e in things if len(e) > 20 and (np.abs(e.mean(axis=0)[:2]) < reach).all()]
    grasps = sorted((each for thing in things for each in _grasps(thing)), key=lambda each: each[0])
    obstacles = np.vstack([*things, *seen, np.zeros((0, 3))])
    for _, grasp in grasps:
        is_new = not any(_is_like(grasp, each) for each in failed)
        if is_new and _is_free(grasp, obstacles, reach):
            return grasp
    return None


def _grasps(points: np.ndarray) -> Iterator[tuple[float, Grasp]]:
    """Across slices of it. The high, the balanced and those with parallel sides cost least."""
    for yaw, shift in product(np.radians(np.arange(0, 180, 15)), (0, -1, 1, -2, 2, -3, 3)):
        axes, middle = _axes(yaw), points.mean(axis=0)
        x, y, z = ((points - middle * (1, 1, 0)) @ axes).T
        y = y - shift * 0.6 * WIDTH
        if (between := np.abs(y) < WIDTH / 2).sum() < 10:
            continue
        tip = max(np.quantile(z[between], 0.97) - BITE, FLOOR)
        halves = [x[between & (z > tip) & (side * y > 0)] for side in (-1, 1)]
        if min(map(len, halves)) < 3:
            continue
        ends = np.array([(each.min(), each.max()) for each in halves])
        low, high = ends[:, 0].min(), ends[:, 1].max()
        if (opening := high - low + 2 * CLEARANCE) < OPENING:
            position = middle * (1, 1, 0) + axes @ ((low + high) / 2, shift * 0.6 * WIDTH, tip)
            slant, lever = np.ptp(ends, axis=0).sum(), np.hypot(*(position - middle)[:2])
            yield 3 * slant + lever + 0.2 * opening - tip, Grasp(position, yaw, opening)


def _is_free(grasp: Grasp, obstacles: np.ndarray, reach: np.ndarray) -> bool:
    axes, outer = _axes(grasp.yaw), grasp.opening / 2 + THICKNESS
    x, y, z = ((obstacles - grasp.position) @ axes).T
    is_hit = (np.abs(np.abs(x) - outer + THICKNESS / 2) < THICKNESS / 2) & (np.abs(y) < WIDTH / 2)
    corner = np.abs(grasp.position[:2]) + np.abs(axes[:2, :2]) @ (outer, WIDTH / 2)
    # A few points may be depth's noise.
    return bool(np.sum(is_hit & (z > CLEARANCE)) < 6 and (corner < reach).all())


def _is_like(one: Grasp, other: Grasp) -> bool:
    is_near = np.linalg.norm(one.position - other.position) < WIDTH
    return bool(is_near and abs(np.sin(one.yaw - other.yaw)) < 0.5)


def _axes(yaw: float) -> np.ndarray:
    return np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])

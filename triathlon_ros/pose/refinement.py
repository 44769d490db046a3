"""Robust ICP from measured points to an object model, for many poses at once."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.pose.hypotheses import Poses, turns_by
from triathlon_ros.tasks.object_model import ObjectModel, cross

# Of the points' weight. It keeps a pose still where its shape leaves it free to slide or spin.
DAMPING = 0.003
LOOSE = 0.03  # likewise
SLIDES = (-0.18, -0.08, -0.04, 0.04, 0.08, 0.18)  # in diameters


def refine(
    poses: Poses,
    surface: ObjectModel,
    points: np.ndarray,
    normals: np.ndarray,
    tolerances: Iterable[float | np.ndarray],
) -> Poses:
    """One step for each tolerance: the metres beyond which a point is taken for another thing's.

    Each pose may have points and a tolerance of its own, as 3 x H x N and H x 1.
    """
    for tolerance in tolerances:
        sums = normal_equations(poses, surface, points, normals, tolerance)
        damping = DAMPING * np.einsum('hii->h', sums[:, 3:, 3:6])[:, None, None] + 1e-6
        step = np.linalg.solve(sums[..., :6] + damping * np.eye(6), sums[..., 6:])
        poses = _stepped(poses, surface, step[..., 0])
    return poses


def slid(
    pose: Poses, surface: ObjectModel, points: np.ndarray, normals: np.ndarray, tolerance: float
) -> Poses:
    """The pose, moved in any way that the points hardly resist: a can spins, a box slides."""
    stiffness = normal_equations(pose, surface, points, normals, tolerance)[0, :, :6]
    resistances, ways = np.linalg.eigh(stiffness)
    ways = ways.T[resistances < LOOSE * np.trace(stiffness[3:, 3:])]
    steps = np.multiply.outer(SLIDES, ways).reshape(-1, 6) * surface.diameter
    return _stepped(pose[np.zeros(len(steps), int)], surface, steps)


def _stepped(poses: Poses, surface: ObjectModel, steps: np.ndarray) -> Poses:
    return Poses(
        poses.rotations @ turns_by(steps[:, :3] * 3 / surface.diameter),
        poses.centers + (poses.rotations @ steps[:, 3:, None])[..., 0],
    )


def normal_equations(
    poses: Poses,
    surface: ObjectModel,
    points: np.ndarray,
    normals: np.ndarray,
    tolerance: float | np.ndarray,
) -> np.ndarray:
    """H x 6 x 7, for a small turn and then a shift; the last column is the right-hand side."""
    local = poses.to_surface(points)
    offset, normal, _ = surface.offsets(local)
    distance = length(offset) + np.float32(1e-9)
    agreement = (dot(normal, poses.directions_to_surface(normals)) + 0.2).clip(0, 1)
    weight = agreement / (1 + np.square(distance / np.asarray(tolerance, np.float32)))
    # Each point pulls the surface straight towards itself. Turns are scaled to be like shifts.
    pull = offset * (weight / distance)
    lever = cross(local, pull) * np.float32(3 / surface.diameter)
    rows = np.concatenate([lever, pull, [distance * weight]]).transpose(1, 0, 2)
    return (rows[:, :6] @ rows.transpose(0, 2, 1)).astype(float)

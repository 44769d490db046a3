"""The turns that keep a surface's shape, and those of them that keep its look too."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from triathlon_ros.frames.transforms import any_turns, length, nearest_rotation, to_quaternion
from triathlon_ros.pose.hypotheses import Poses, frames_along, turns_by
from triathlon_ros.pose.refinement import refine
from triathlon_ros.tasks.object_model import EVENLY_SPREAD, ObjectModel, Symmetry, Vector, cross

# Of the diameter: how far a turn may move the surface off itself, but for a share of its points.
# A twin is worth trying in a search; a symmetry can't be told apart by a depth camera.
TWIN, TWIN_SHARE = 0.04, 0.85
SAME_SHAPE, SAME_SHAPE_SHARE = 0.03, 0.98
# Likewise in RGB bytes, averaged over some neighbours. A scan's own shading stays below it.
SAME_LOOK, SAME_LOOK_SHARE, NEIGHBOURS = 90, 0.98, 24
STARTS, SPINS, MAX_TWINS = 400, 36, 200
MIN_ANGLE = math.radians(12)
_IDENTITY = np.eye(3)[None]


def twins_of(surface: ObjectModel) -> np.ndarray:
    def are_twins(turns: np.ndarray) -> np.ndarray:
        return _gaps(surface, turns, TWIN_SHARE) < TWIN

    if are_twins(turns := any_turns(MAX_TWINS - 1)).all():
        return np.concatenate([_IDENTITY, turns])
    axis = _likeliest_axis(surface)
    if are_twins(spins := _spins(axis)).all():
        flips = spins @ turns_by(math.pi * frames_along(axis[None])[:, :, 0])
        return np.concatenate([spins, flips[are_twins(flips)]])
    turns = _settled(surface, any_turns(STARTS))
    turns = turns[np.argsort(_gaps(surface, turns, TWIN_SHARE))]
    return _different(turns[are_twins(turns)])[:MAX_TWINS]


def symmetry_of(surface: ObjectModel) -> Symmetry | None:
    colors = np.zeros_like(surface.planes[:3])
    if surface.colors.size:
        near = cKDTree(surface.points).query(surface.points, NEIGHBOURS)[1]
        colors = surface.colors[near].mean(axis=1).T

    def are_kept(turns: np.ndarray) -> np.ndarray:
        is_same = _gaps(surface, turns, SAME_SHAPE_SHARE) < SAME_SHAPE
        return is_same & (_changes(surface, colors, turns) < SAME_LOOK)

    center = _vector(surface.center)
    if are_kept(any_turns(SPINS)).all():
        return Symmetry(axes=((1, 0, 0), (0, 1, 0)), offsets=(center, center))
    axis = _likeliest_axis(surface)
    is_round = bool(are_kept(_spins(axis)).all())
    turns = surface.twins.astype(float)
    if is_round:
        turns = turns[are_kept(turns) & (turns @ axis @ axis < 0)][:1]
    else:
        # The twins of a nearly round thing are evenly spaced, and its corners may not be.
        turns = _settled(surface, turns)
        turns = turns[np.argsort(_gaps(surface, turns, SAME_SHAPE_SHARE))]
        # A slight spin of a round thing changes little, but repeating it does.
        turns = _different(turns[[are_kept(_powers(turn)).all() for turn in turns]])[1:]
    if not (is_round or len(turns)):
        return None
    return Symmetry(
        tuple(to_quaternion(nearest_rotation(turn)) for turn in turns),
        (_vector(axis),) * is_round,
        tuple(_vector(surface.center - turn @ surface.center) for turn in turns),
        (center,) * is_round,
    )


def _likeliest_axis(surface: ObjectModel) -> np.ndarray:
    """The one about which a spin moves the points least along their normals."""
    moments = cross(surface.planes[:3], surface.planes[3:]).astype(float)
    weights = np.ones(moments.shape[1])
    for _ in range(5):  # A handle or a spout must not tilt it.
        axis = np.linalg.eigh(moments * weights @ moments.T)[1][:, 0]
        weights = 1 / (1 + np.square(axis @ moments / (0.02 * surface.diameter)))
    return axis


def _settled(surface: ObjectModel, turns: np.ndarray) -> np.ndarray:
    """The nearest turns at which the surface lies on itself."""
    poses = Poses(turns, np.zeros((len(turns), 3)))
    for count, tolerances in ((80, (0.2, 0.2, 0.1, 0.1, 0.1, 0.05)), (400, (0.05, 0.03, 0.03))):
        points, normals = surface.planes[:3, :count], surface.planes[3:, :count]
        poses = refine(poses, surface, points, normals, np.multiply(tolerances, surface.diameter))
    return poses.rotations


def _turned(surface: ObjectModel, turns: np.ndarray) -> np.ndarray:
    return Poses(turns, np.zeros((len(turns), 3))).to_view(surface.planes[:3, :EVENLY_SPREAD])


def _gaps(surface: ObjectModel, turns: np.ndarray, share: float) -> np.ndarray:
    distances = length(surface.offsets(_turned(surface, turns))[0])
    return np.quantile(distances, share, axis=1) / surface.diameter


def _changes(surface: ObjectModel, colors: np.ndarray, turns: np.ndarray) -> np.ndarray:
    after = colors[:, surface.nearest_to(_turned(surface, turns))]
    return np.quantile(length(after - colors[:, None, :EVENLY_SPREAD]), SAME_LOOK_SHARE, axis=1)


def _different(turns: np.ndarray) -> np.ndarray:
    """With the identity first."""
    kept = _IDENTITY
    for turn in turns:
        if np.einsum('kij,ij->k', kept, turn).max() < 1 + 2 * math.cos(MIN_ANGLE):
            kept = np.concatenate([kept, turn[None]])
    return kept


def _powers(turn: np.ndarray) -> np.ndarray:
    """Up to half a turn."""
    vector = Rotation.from_matrix(turn).as_rotvec()
    count = max(round(math.pi / max(math.hypot(*vector), 0.1) - 0.25), 1)
    return turns_by(np.outer(np.arange(1, count + 1), vector))


def _spins(axis: np.ndarray) -> np.ndarray:
    return turns_by(np.outer(np.arange(SPINS) * 2 * math.pi / SPINS, axis))


def _vector(values: np.ndarray) -> Vector:
    x, y, z = values.tolist()
    return x, y, z

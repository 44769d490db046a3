"""A mesh's symmetry, and its twins.

A symmetry keeps shape and colours to the accuracy of the surface. A twin nearly keeps the shape.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from triathlon_ros.frames.transforms import dot, length, random_rotations, to_quaternion
from triathlon_ros.pose.hypotheses import Poses, frames_along, turns_by
from triathlon_ros.pose.overlay import MAX_WARP, STRAYS, Overlay
from triathlon_ros.tasks.object_model import EVENLY_SPREAD, ObjectModel, Symmetry, Vector, cross
from triathlon_ros.tasks.task import Task

# Of the diameter: how far a twin may move the surface off itself, but for a share of its points.
TWIN, TWIN_SHARE = 0.04, 0.85
STARTS, SPINS = 400, 36
MIN_ANGLE = math.radians(12)
# RGB bytes, and the shares of the points that may change by more: a scan has its own shading.
SAME_LOOK, RECOLORED, RECOLORED_IN_SCAN = 70, 0.001, 0.02
# Radians that no gear or polygon repeats at, and the steps in which one's own are sought.
ODD_SPINS, STEPS = (2.39996, 1.04, 0.355), 360
MOST_TURNS, MOST_REPEATS = 200, 24
# Traces: between turns that are one, and between a product and the turn that stands for it.
SAME_TURN, NEAR_TURN = (1 + 2 * math.cos(math.radians(degrees)) for degrees in (2, 5))
GLANCE, SOME = 500, 3000  # points
# A scan's faults add up in a product of turns, so that one is allowed so many times as much.
SLACK = 1.5
# Of the diameter. A scan that is truly round is not dented enough to explain more end for end.
ROUND_WARP = 0.012
# Metres from the mean of the points, within which release 0.5 placed every symmetry that it found.
AT_CENTER = 1e-6
_IDENTITY = np.eye(3)[None]


@dataclass(frozen=True, eq=False)
class TaughtSurface(ObjectModel):
    """With what was found while its mesh was at hand, which shows finer features than it does."""

    symmetry: Symmetry | None


def symmetry_of(surface: ObjectModel) -> Symmetry | None:
    if isinstance(surface, TaughtSurface):
        return surface.symmetry
    return SymmetrySearch(surface).symmetry()


class SymmetrySearch:
    """Around the surface's centre. `shown` and `whole` are 6 x N points and normals of its mesh.

    Without them it has only the surface's own points, which are fewer, and patchy inside a bore.
    """

    def __init__(
        self, surface: ObjectModel, shown: np.ndarray | None = None, whole: np.ndarray | None = None
    ) -> None:
        self._surface, self._is_patchy = surface, whole is None
        self._shown = surface.planes if shown is None else shown
        self._overlay = self._own if whole is None else Overlay(whole, surface.diameter)
        self.near_misses = np.empty((0, 3, 3))  # turns that `twins` are too coarse to have

    def symmetry(self) -> Symmetry | None:
        surface, twins = self._surface, self._surface.twins.astype(float)
        axis = _likeliest_axis(surface)
        is_roundish = np.sum(twins @ axis @ axis > 0.98) > 8
        if len(twins) == MOST_TURNS or is_roundish:
            halves = self._settled(turns_by(math.pi * frames_along(axis[None])[0].T))
            middle = _still_point(halves)
            if len(twins) == MOST_TURNS and self._keeps_all(_about(random_rotations(3), middle)):
                center = _vector(surface.center + middle)
                return Symmetry(axes=((1, 0, 0), (0, 1, 0)), offsets=(center, center))
            axis = np.linalg.eigh(halves.rotations[2] + halves.rotations[2].T)[1][:, 2]
            middle = halves.centers[2] / 2
            spins = _about(turns_by(np.outer(ODD_SPINS, axis)), middle)
            if self._keeps_all(spins):
                flip = halves[: int(self._keeps(halves[:1], max_warp=ROUND_WARP))]
                return self._listed(flip, (_vector(axis),), (_vector(surface.center + middle),))
            motions = self._repeats(axis, spins)
            if len(twins) == MOST_TURNS:
                motions += self._settled(twins)
        else:
            motions = self._settled(twins)
        kept = self._group(motions)
        return self._listed(kept) if len(kept) else None

    def _settled(self, turns: np.ndarray) -> Poses:
        return self._overlay.settled(_about(turns, np.zeros(3)), self._shown[:, :GLANCE])

    def _repeats(self, axis: np.ndarray, spins: Poses) -> Poses:
        """Of a nearly round thing: the spins and flips at which its teeth or print meet again."""
        overlay, shown, surface = self._overlay, self._shown[:, :8000], self._surface
        turns = turns_by(np.outer(np.arange(STEPS) * 2 * math.pi / STEPS, axis))
        flip = turns_by(math.pi * frames_along(axis[None])[:, :, 0])
        starts = _about(np.concatenate([turns, turns @ flip]), overlay.planes[:3].mean(axis=1))
        if surface.colors.size and not len(overlay.misfits(spins[:1], shown[:3])):
            colors, marks = surface.colors.T.astype(np.float32), shown[:, :0]
            after = colors[:, surface.nearest_to(starts.to_view(surface.planes[:3, :GLANCE]))]
            costs, most = length(after - colors[:, None, :GLANCE]), MOST_REPEATS
        else:
            gaps = overlay.gaps(spins.to_view(shown[:3]), 4).max(axis=0)
            marks = shown[:, gaps >= min(np.sort(gaps)[-40], gaps.max() / 3)][:, :100]
            costs, most = overlay.gaps(starts.to_view(marks[:3, :40])), MOST_TURNS
        costs = costs.mean(axis=1).reshape(2, STEPS)
        is_least = np.all([costs <= np.roll(costs, k, axis=1) for k in (-2, -1, 1, 2)], axis=0)
        is_least &= costs <= np.median(costs, axis=1, keepdims=True)
        best = np.flatnonzero(is_least)[np.argsort(costs[is_least])][:most]
        motions = overlay.settled(starts[best], np.hstack([marks, shown[:, :150]]))
        self.near_misses = motions.rotations[:MOST_REPEATS]
        return motions

    def _group(self, motions: Poses) -> Poses:
        """Those that hold, and all of whose products do. Without the identity."""
        motions = _about(np.eye(3)[None], np.zeros(3)) + motions
        traces = np.einsum('aij,bij->ab', motions.rotations, motions.rotations)
        motions = motions[~np.tril(traces > SAME_TURN, -1).any(axis=1)]
        group, generators = {0}, list[int]()
        for index in range(len(motions)):
            if index not in group and self._keeps(motions[[index]]):
                grown = _generated(motions.rotations, [*generators, index])
                if grown and all(self._nearly_keeps(motions[[i]]) for i in grown - group):
                    group, generators = grown, [*generators, index]
        return motions[sorted(group)[1:]]

    def _keeps_all(self, motions: Poses) -> bool:
        each = [motions[[index]] for index in range(len(motions))]
        return all(self._keeps(one, SLACK) for one in each) and any(map(self._keeps, each))

    def _nearly_keeps(self, motion: Poses) -> bool:
        return self._keeps(motion, SLACK, counts=(SOME,))

    def _keeps(
        self,
        motion: Poses,
        slack: float = 1,
        max_warp: float = MAX_WARP,
        counts: tuple[int | None, ...] = (GLANCE, SOME, None),
    ) -> bool:
        """Most turns fail on the first few points."""
        for count in counts:
            off = self._overlay.misfits(motion, self._shown[:3, :count], slack, max_warp)
            if len(off) and not (self._is_patchy and self._are_in_gaps(motion, off[:40])):
                return False
            if not self._keeps_look(motion, count, slack):
                return False
        return True

    def _are_in_gaps(self, motion: Poses, off: np.ndarray) -> bool:
        """Whether these points only fall where a bore's wall has none."""
        own = self._shown[:, off]
        moved = np.vstack([motion.to_view(own[:3])[:, 0], motion.rotations[0] @ own[3:]])
        is_off = self._own.are_exposed(own) | ~self._own.are_continued(moved)
        return bool(is_off.sum() <= STRAYS)

    def _keeps_look(self, motion: Poses, count: int | None, slack: float) -> bool:
        if not self._surface.colors.size:
            return True
        colors = self._surface.colors.T.astype(np.float32)
        near = self._own.nearest(motion.to_view(self._surface.planes[:3, :count])[:, 0], 6)
        changes = length(colors[:, near] - colors[:, :count, None]).min(axis=1)
        share = slack * RECOLORED_IN_SCAN if self._overlay.is_scan else RECOLORED
        return bool(np.sum(changes > SAME_LOOK) <= STRAYS + share * len(changes))

    @cached_property
    def _own(self) -> Overlay:
        return Overlay(self._surface.planes, self._surface.diameter)

    def _listed(
        self, motions: Poses, axes: tuple[Vector, ...] = (), offsets: tuple[Vector, ...] = ()
    ) -> Symmetry:
        center = self._surface.center
        shifts = center + motions.centers - motions.rotations @ center
        turns = tuple(map(to_quaternion, motions.rotations))
        return Symmetry(turns, axes, tuple(map(_vector, shifts)), offsets)


def mended(task: Task) -> Task:
    """Release 0.5 took near-symmetries for true ones, so what it found is sought again.

    Its finds are those about the very mean of the points, where no declared or later one is.
    """
    symmetries, surfaces = task.info.symmetries, task.surfaces
    kept: dict[str, Symmetry | None] = {**symmetries}
    for label in symmetries.keys() & surfaces.keys():
        listed, surface = symmetries[label], surfaces[label]
        is_placed = listed.translations or listed.offsets
        if is_placed and math.dist(listed.still_point(surface.center), surface.center) < AT_CENTER:
            # A stray speck has no points, but counted for the diameter.
            is_sound = math.hypot(*surface.bounds[1]) > 0.8 * surface.diameter
            kept[label] = SymmetrySearch(surface).symmetry() if is_sound else None
    true = {label: each for label, each in kept.items() if each}
    return task if true == symmetries else replace(task, info=replace(task.info, symmetries=true))


def _likeliest_axis(surface: ObjectModel) -> np.ndarray:
    """The one about which a spin moves the points least off the surface."""
    moments = cross(surface.planes[:3], surface.planes[3:]).astype(float)
    weights = np.ones(moments.shape[1])
    for _ in range(5):  # A handle or a spout must not tilt it.
        axis = np.linalg.eigh(np.einsum('in,jn->ij', moments * weights, moments))[1][:, 0]
        weights = 1 / (1 + np.square(axis @ moments / (0.02 * surface.diameter)))
    # A gear's normals mislead, and its spread doesn't.
    axes, gaps = [axis, *np.linalg.svd(surface.spread)[0].T], []
    for each in axes:
        spins = _about(turns_by(np.outer(ODD_SPINS, each)), np.zeros(3))
        gaps.append(length(surface.offsets(spins.to_view(surface.planes[:3, :GLANCE]))[0]).mean())
    return axes[np.argmin(np.multiply(gaps, (0.7, 1, 1, 1)))]


def _generated(turns: np.ndarray, generators: list[int]) -> set[int]:
    """The indices of all their products; none, if one isn't among `turns`."""
    group, new = set[int](), {0}
    while new:
        group |= new
        products = (turns[[*new], None] @ turns[generators]).reshape(-1, 3, 3)
        traces = np.einsum('pij,kij->pk', products, turns)
        nearest, factors = traces.argmax(axis=1), np.repeat([*new], len(generators))
        # A slight turn would pass for its own square.
        if traces.max(axis=1).min() < NEAR_TURN or any(nearest == factors):
            return set()
        new = {*nearest.tolist()} - group
    return group


def _about(turns: np.ndarray, point: np.ndarray) -> Poses:
    return Poses(turns, point - turns @ point)


def _still_point(motions: Poses) -> np.ndarray:
    rows = (np.eye(3) - motions.rotations).reshape(-1, 3)
    return np.linalg.lstsq(rows, motions.centers.ravel(), rcond=0.1)[0]


def _vector(values: np.ndarray) -> Vector:
    x, y, z = values.tolist()
    return x, y, z


def twins_of(surface: ObjectModel) -> np.ndarray:
    def are_twins(turns: np.ndarray) -> np.ndarray:
        return _gaps(surface, turns) < TWIN

    if are_twins(turns := random_rotations(MOST_TURNS - 1)).all():
        return np.concatenate([_IDENTITY, turns])
    axis = _likeliest_axis(surface)
    if are_twins(spins := _spins(axis)).all():
        flips = spins @ turns_by(math.pi * frames_along(axis[None])[:, :, 0])
        return np.concatenate([spins, flips[are_twins(flips)]])
    turns = _settled(surface, random_rotations(STARTS))
    turns = turns[np.argsort(_gaps(surface, turns))]
    return _different(turns[are_twins(turns)])[:MOST_TURNS]


def _settled(surface: ObjectModel, turns: np.ndarray) -> np.ndarray:
    """The nearest turns at which the surface lies on itself."""
    poses = Poses(turns, np.zeros((len(turns), 3)))
    for count, tolerances in ((80, (0.2, 0.2, 0.1, 0.1, 0.1, 0.05)), (400, (0.05, 0.03, 0.03))):
        for tolerance in tolerances:
            poses = _icp_step(poses, surface, surface.planes[:, :count], tolerance)
    return poses.rotations


def _icp_step(poses: Poses, surface: ObjectModel, own: np.ndarray, tolerance: float) -> Poses:
    """In NumPy, so that teaching needs no compiler. Each point pulls the surface towards itself."""
    local, scale = poses.to_surface(own[:3]), 3 / surface.diameter
    offset, normal, _ = surface.offsets(local)
    distance = length(offset) + np.float32(1e-9)
    weight = (dot(normal, poses.directions_to_surface(own[3:])) + 0.2).clip(0, 1)
    weight /= 1 + np.square(distance / np.float32(tolerance * surface.diameter))
    pull = offset * (weight / distance)
    rows = np.concatenate([cross(local, pull) * np.float32(scale), pull, [distance * weight]])
    sums = (rows[:6].transpose(1, 0, 2) @ rows.transpose(1, 2, 0)).astype(float)
    damping = 0.003 * np.einsum('hii->h', sums[:, 3:, 3:6])[:, None, None] + 1e-6
    step = np.linalg.solve(sums[..., :6] + damping * np.eye(6), sums[..., 6:])
    shifts = (poses.rotations @ step[:, 3:])[..., 0]
    return Poses(poses.rotations @ turns_by(step[:, :3, 0] * scale), poses.centers + shifts)


def _turned(surface: ObjectModel, turns: np.ndarray) -> np.ndarray:
    return Poses(turns, np.zeros((len(turns), 3))).to_view(surface.planes[:3, :EVENLY_SPREAD])


def _gaps(surface: ObjectModel, turns: np.ndarray) -> np.ndarray:
    distances = length(surface.offsets(_turned(surface, turns))[0])
    return np.quantile(distances, TWIN_SHARE, axis=1) / surface.diameter


def _different(turns: np.ndarray) -> np.ndarray:
    """With the identity first."""
    kept = _IDENTITY
    for turn in turns:
        if np.einsum('kij,ij->k', kept, turn).max() < 1 + 2 * math.cos(MIN_ANGLE):
            kept = np.concatenate([kept, turn[None]])
    return kept


def _spins(axis: np.ndarray) -> np.ndarray:
    return turns_by(np.outer(np.arange(SPINS) * 2 * math.pi / SPINS, axis))

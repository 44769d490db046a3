"""Rough poses from an exhaustive search, in the manner of Drost et al., 2010.

Laying a pivot of the surface onto an anchor of the view, normal to normal, leaves only the spin
about that normal. A table of bits says, for every pivot and spin, whether a point lies on the
surface. Measured points vote for the poses that they lie on, and empty space against them.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.random import default_rng

from triathlon_ros.geometry.poses import Poses, frames_along, turns_by
from triathlon_ros.geometry.surface import Surface, dot, length
from triathlon_ros.geometry.view import View
from triathlon_ros.scheduler import checkpoint

PIVOTS, SPINS = 320, 32
# Cells around a pivot: away from its normal, and along it. Their side is a share of the diameter.
RINGS, LEVELS, LEVELS_BELOW, CELL = 14, 20, 13, 0.045
SHELLS_SHAPE = (RINGS, LEVELS, SPINS, PIVOTS // 8)
# Of a surface's diameter, or of a box's width: how far around a point its normal is taken.
SMOOTHING = 0.1
ANCHORS, VOTERS, OBJECTORS = 24, 64, 48
_SPIN = 2 * math.pi / SPINS


def shells_of(surface: Surface) -> np.ndarray:
    """The table for a surface that has all else."""
    ring, level, spin = np.indices(SHELLS_SHAPE[:3]).reshape(3, -1)
    radius, height = (ring + 0.5) * CELL, (level + 0.5 - LEVELS_BELOW) * CELL
    cells = np.array([radius * np.cos(spin * _SPIN), radius * np.sin(spin * _SPIN), height], 'f4')
    pivots = Poses(frames_along(surface.pivots), surface.planes[:3, :PIVOTS].T)
    # Further out, an error in the normal or the spin moves a point more.
    thickness = surface.diameter * (0.028 + 0.04 * length(cells))
    is_on = [
        length(surface.offsets(pivots[i : i + 8].to_view(cells * surface.diameter))[0]) < thickness
        for i in range(0, PIVOTS, 8)
    ]
    return np.packbits(np.concatenate(is_on).T, axis=1).reshape(SHELLS_SHAPE)


class Ballot:
    """Anchors, and the voters and objectors as each anchor sees them. It serves every surface."""

    def __init__(self, anchors: Poses, voters: np.ndarray, objectors: np.ndarray) -> None:
        """The points are 3 x N for all anchors, or 3 x A x N for each."""
        self.anchors, self._voters = anchors, voters.shape[-1]
        x, y, self._heights = anchors.to_surface(np.concatenate([voters, objectors], axis=-1))
        self._radii, self._spins = np.hypot(x, y), np.rint(np.arctan2(y, x) / _SPIN).astype(int)

    @classmethod
    def of(cls, view: View) -> Ballot:
        return cls(_anchors(view), np.resize(view.cloud.T, (VOTERS, 3)).T, _empty_space(view))

    def poses(self, surface: Surface, anchors: int, each: int) -> Poses:
        """The best few for each of the first anchors."""
        checkpoint()  # Every search and fit comes here for each surface.
        side = CELL * surface.diameter
        ring = (self._radii[:anchors] / side).astype(int)
        level = np.floor(self._heights[:anchors] / side).astype(int) + LEVELS_BELOW
        is_near = (ring < RINGS) & (level >= 0) & (level < LEVELS)
        spun = (self._spins[:anchors, :, None] + np.arange(SPINS)) % SPINS
        rows = ((ring * LEVELS + level) * SPINS)[..., None] + spun
        table = surface.shells.reshape(-1, PIVOTS // 8)

        def count(rows: np.ndarray) -> np.ndarray:
            bits = np.unpackbits(table.take(rows.ravel(), axis=0))
            return bits.reshape(len(rows), SPINS * PIVOTS).sum(axis=0, dtype=np.uint8)

        votes = np.empty((len(rows), SPINS * PIVOTS), np.int16)
        for total, own, near in zip(votes, rows, is_near, strict=True):
            total[:] = count(own[: self._voters][near[: self._voters]])
            total -= count(own[self._voters :][near[self._voters :]])
        by_spin = votes.reshape(-1, SPINS, PIVOTS)
        pivot = np.argpartition(-by_spin.max(axis=1), each, axis=1)[:, :each].ravel()
        anchor = np.arange(len(votes)).repeat(each)
        spin = by_spin[anchor, :, pivot].argmax(axis=1)

        back = turns_by(np.outer(-spin * _SPIN, (0, 0, 1)))
        own_axes = frames_along(surface.pivots[pivot]).transpose(0, 2, 1)
        rotations = self.anchors.rotations[anchor] @ back @ own_axes
        to_pivot = np.einsum('hij,jh->hi', rotations, surface.planes[:3, pivot])
        return Poses(rotations, self.anchors.centers[anchor] - to_pivot)


def _anchors(view: View) -> Poses:
    """Points well inside smooth patches, whose normals can be trusted; any first few far apart."""
    points, normals = view.cloud[:, : 4 * ANCHORS], view.normals[:, : 4 * ANCHORS]
    offsets = view.cloud[:, None] - points[..., None]
    weights = (length(offsets) < SMOOTHING * view.width) * (
        dot(view.normals[:, None], normals[..., None]) > 0.6
    )
    smooth = np.einsum('an,in->ia', weights.astype(np.float32), view.normals)
    smooth[2] -= 1e-3  # A lone point faces the camera.
    trust, gaps = length(smooth), np.full(points.shape[1], 0.3 * view.width)
    chosen = []
    for _ in range(ANCHORS):
        chosen.append(best := np.argmax(trust * gaps))
        gaps = np.minimum(gaps, length(points - points[:, best, None]))
    return Poses(frames_along((smooth / trust).T[chosen]), points.T[chosen].astype(float))


def _empty_space(view: View) -> np.ndarray:
    """Points near the cloud that no object can reach: seen through, or under the support."""
    rng, margin = default_rng(0), 0.08 * view.width
    near = view.cloud[:, rng.integers(view.cloud.shape[1], size=20 * OBJECTORS)]
    points = (near + rng.normal(0, 0.17 * view.width, near.shape)).astype(np.float32)
    clear = view.clear_until(round(margin * view.focal / view.distance))
    is_empty = (points[2] < clear[view.pixels_of(points)] - margin) | (
        view.heights(points) < -margin
    )
    # Those straight in front of the cloud tell little: few poses reach there.
    is_in_front = view.stands[view.pixels_of(points)] & (points[2] < near[2] - margin)
    return points[:, is_empty & ~is_in_front][:, :OBJECTORS]

"""Rough poses from an exhaustive search, in the manner of Drost et al., 2010.

Laying a pivot of the surface onto an anchor of the view, normal to normal, leaves only the spin
about that normal. A table of bits says, for every pivot and spin, whether a point lies on the
surface. Measured points vote for the poses that they lie on, and empty space against them.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.random import default_rng

from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.features_old import facing, frame_features, proposal_logit
from triathlon_ros.pose.frame_view import FrameView, tolerance_at, too_far
from triathlon_ros.pose.hypotheses import Poses, frames_along, turns_by
from triathlon_ros.pose.icp_old import refine
from triathlon_ros.scheduler import checkpoint
from triathlon_ros.tasks.object_model import (
    CELL,
    LEVELS,
    LEVELS_BELOW,
    PIVOTS,
    RINGS,
    SHELLS_SHAPE,
    SPINS,
    ObjectModel,
)

# Of a surface's diameter, or of a box's width: how far around a point its normal is taken.
SMOOTHING = 0.1
ANCHORS, VOTERS, OBJECTORS = 24, 64, 48
_SPIN = 2 * math.pi / SPINS


def shells_of(surface: ObjectModel) -> np.ndarray:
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


class VoteTable:
    """Anchors, and the voters and objectors as each anchor sees them. It serves every surface."""

    def __init__(self, anchors: Poses, voters: np.ndarray, objectors: np.ndarray) -> None:
        """The points are 3 x N for all anchors, or 3 x A x N for each."""
        self.anchors, self._voters = anchors, voters.shape[-1]
        x, y, self._heights = anchors.to_surface(np.concatenate([voters, objectors], axis=-1))
        self._radii, self._spins = np.hypot(x, y), np.rint(np.arctan2(y, x) / _SPIN).astype(int)

    @classmethod
    def of(cls, view: BoxView) -> VoteTable:
        return cls(_anchors(view), np.resize(view.cloud.T, (VOTERS, 3)).T, _empty_space(view))

    def poses(self, surface: ObjectModel, anchors: int, each: int) -> Poses:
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


def _anchors(view: BoxView) -> Poses:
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


def _empty_space(view: BoxView) -> np.ndarray:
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


# Where in a whole frame a surface may be: rough poses, from votes at the likeliest spots.
#
# Nothing here needs a thing to be cut out from its neighbours, or to stand on a plane.

# Of the cloud's pixels: the least that a surface's diameter spans, and that a face has.
MIN_SPAN, MIN_FACE = 12, 10
SPOTS = 2000
# Anchors on a thing that is seen from its usual side, if there is time for so many.
ANCHORS_A_THING = 10
FRAME_VOTERS, FRAME_OBJECTORS = 44, 32
# What counts as one step off, in `shades_of`.
SHADE_STEPS = np.array([0.16, 0.08, 0.08], np.float32)[:, None, None]
# Of a surface: the points that judge a lead; and those that judge a vote, with their slack.
POINTS, ROUGH_LOOK = 300, (64, 1.5)
FAR_AWAY = np.float32(100)

# Offsets from an anchor, in diameters. The same for every one, so that answers repeat.
_AROUND, _CLOSE, _SPACE = (
    default_rng(0).normal(0, spread, (3, 1, count)).astype(np.float32)
    for spread, count in ((0.22, 160), (SMOOTHING / 2, 16), (0.2, 160))
)
_AROUND[2] = _CLOSE[2] = 0


class Spots:
    """A sample of what stands and is not `taken`, face by face, and the square metres of each."""

    def __init__(self, frame_view: FrameView, taken: np.ndarray) -> None:
        pixels = frame_view.by_face[frame_view.face_pixels[0] :]
        pixels = pixels[
            ~taken[pixels] & (frame_view.face_pixels[frame_view.faces[pixels]] >= MIN_FACE)
        ]
        step = len(pixels) / SPOTS if len(pixels) > SPOTS else 1
        self._frame_view = frame_view
        self.pixels = pixels[np.arange(0, len(pixels) - 0.5, step).astype(int)]
        self._faces, self._distances = (
            frame_view.faces[self.pixels],
            frame_view.points[2, self.pixels],
        )
        self._areas = step * (self._distances / frame_view.focal) ** 2

    def worth(self, surface: ObjectModel) -> np.ndarray:
        """The anchors that each deserves, by its face's size and colours."""
        checkpoint()
        frame_view, diameter = self._frame_view, surface.diameter
        widths = frame_view.face_widths[self._faces] / diameter
        # A face that is too wide may still be two things that touch.
        odds = np.interp(widths, (0.1, 0.35, 1.15, 1.6, 4, 10), (0.1, 1, 1, 0.25, 0.05, 0.01))
        if surface.colors.size:
            steps = (
                frame_view.shades[:, self.pixels, None] - surface.shades[:, None, :32]
            ) / SHADE_STEPS
            match = 1 / (1 + dot(steps, steps).min(axis=1) / 2) ** 2
            of_face = np.bincount(self._faces, match) / np.bincount(self._faces).clip(min=1)
            odds *= np.sqrt(match) * of_face[self._faces] + 0.01
        odds *= np.exp(-too_far(self._distances, diameter) / 2)
        shown = np.exp(np.median(surface.aspects[:2].sum(axis=0))) * 0.6
        is_sharp = self._distances * MIN_SPAN < diameter * frame_view.focal
        return ANCHORS_A_THING * odds * is_sharp * self._areas / shown

    def drawn(self, worth: np.ndarray, count: int) -> np.ndarray:
        """So many pixels, spread by their worth."""
        total = np.cumsum(worth)
        marks = (np.arange(count) + 0.5) / count * total[-1]
        return self.pixels[np.unique(np.searchsorted(total, marks))]


def leads_from(
    pixels: np.ndarray, surface: ObjectModel, frame_view: FrameView, count: int
) -> tuple[Poses, np.ndarray]:
    """Up to `count` poses in different places, best first, and the log odds that each is right."""
    poses = closer_look(voted(pixels, surface, frame_view), surface, frame_view, count)
    odds = proposal_logit(frame_features(poses, surface, frame_view, POINTS))
    odds -= too_far(poses.centers[:, 2], surface.diameter)
    kept = poses.distinct(odds, count, surface, None, 0.3)
    return poses[kept], odds[kept]


def voted(pixels: np.ndarray, surface: ObjectModel, frame_view: FrameView, each: int = 3) -> Poses:
    """The best few poses for each of these anchors."""
    anchors = frame_view.points[:, pixels, None]
    close = frame_view.pixels_of(anchors + _CLOSE * surface.diameter)
    is_close = length(frame_view.points[:, close] - anchors) < 1.5 * SMOOTHING * surface.diameter
    normals = frame_view.normals[:, close]
    is_close &= dot(normals, frame_view.normals[:, pixels, None]) > 0.6
    smooth = (normals * is_close).sum(axis=2) - 1e-3 * anchors[..., 0]
    axes = Poses(frames_along((smooth / length(smooth)).T), anchors[..., 0].T.astype(float))

    voters, normals = _voters(pixels, surface.diameter, frame_view)
    votes = VoteTable(axes, voters, _empty_space_around(anchors, surface.diameter, frame_view))
    poses = votes.poses(surface, len(pixels), each)
    tolerance = tolerance_at(anchors[2], surface.diameter).repeat(each, axis=0)
    voters, normals = voters.repeat(each, axis=1), normals.repeat(each, axis=1)
    return refine(poses, surface, voters, normals, [4 * tolerance, 2 * tolerance])


def closer_look(poses: Poses, surface: ObjectModel, frame_view: FrameView, count: int) -> Poses:
    """The most promising, fitted to whatever is measured where they are."""
    odds = proposal_logit(frame_features(poses, surface, frame_view, *ROUGH_LOOK), rough=True)
    poses = poses[poses.distinct(odds, 3 * count, surface, surface.twins)]
    tolerance = tolerance_at(poses.centers[:, 2:], surface.diameter)
    for slacks in ((3, 2), (1.5, 1)):
        own = surface.planes[:, :200]
        shown = np.argsort(-facing(poses, own), axis=1)[:, :90]
        pixels = frame_view.pixels_of(poses.to_view(own[:3].take(shown, axis=1)))
        points = frame_view.points.take(pixels, axis=1) + FAR_AWAY * ~frame_view.stands[pixels]
        normals = frame_view.normals.take(pixels, axis=1)
        poses = refine(poses, surface, points, normals, [each * tolerance for each in slacks])
    return poses


def _voters(
    pixels: np.ndarray, diameter: float, frame_view: FrameView
) -> tuple[np.ndarray, np.ndarray]:
    """Points near each anchor and their normals. Those of its own face come first."""
    anchors = frame_view.points[:, pixels, None]
    around = frame_view.pixels_of(anchors + _AROUND * diameter)
    is_near = length(frame_view.points.take(around, axis=1) - anchors) < 0.62 * diameter
    is_near &= frame_view.stands[around]
    is_own = frame_view.faces[around] == frame_view.faces[pixels, None]
    rank = np.linspace(0, 1, around.shape[1]) + 0.35 * ~is_own + 2 * ~is_near
    first = np.argsort(rank, axis=1)[:, :FRAME_VOTERS]
    chosen, is_near = (np.take_along_axis(each, first, axis=1) for each in (around, is_near))
    points = frame_view.points.take(chosen, axis=1) + FAR_AWAY * ~is_near
    return points, frame_view.normals.take(chosen, axis=1)


def _empty_space_around(anchors: np.ndarray, diameter: float, frame_view: FrameView) -> np.ndarray:
    """Points near each anchor that no object can reach: seen through, or behind the ground."""
    points, margin = anchors + _SPACE * diameter, 0.07 * diameter
    pixels = frame_view.pixels_of(points)
    is_seen_through = points[2] < frame_view.clear[pixels] - margin
    # Those straight in front of the anchor's own thing tell little: few poses reach there.
    is_own = frame_view.stands[pixels] & (frame_view.clear[pixels] < anchors[2] + 0.3 * diameter)
    is_behind = frame_view.is_ground[pixels] & (points[2] > frame_view.points[2, pixels] + margin)
    is_empty = is_seen_through & ~is_own | is_behind
    first = np.argsort(~is_empty, axis=1, kind='stable')[None, :, :FRAME_OBJECTORS]
    return np.take_along_axis(points + FAR_AWAY * ~is_empty, first, axis=2)

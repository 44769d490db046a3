"""Where in a whole frame a surface may be: rough poses, from votes at the likeliest spots.

Nothing here needs a thing to be cut out from its neighbours, or to stand on a plane.
"""

from __future__ import annotations

import numpy as np
from numpy.random import default_rng

from triathlon_ros.geometry.icp import refine
from triathlon_ros.geometry.overview import Overview, tolerance_at, too_far
from triathlon_ros.geometry.poses import Poses, frames_along
from triathlon_ros.geometry.signs import facing, signs_of
from triathlon_ros.geometry.surface import Surface, dot, length
from triathlon_ros.geometry.voting import SMOOTHING, Ballot
from triathlon_ros.geometry.weights import promise
from triathlon_ros.scheduler import checkpoint

# Of the cloud's pixels: the least that a surface's diameter spans, and that a face has.
MIN_SPAN, MIN_FACE = 12, 10
SPOTS = 2000
# Anchors on a thing that is seen from its usual side, if there is time for so many.
ANCHORS_A_THING = 10
VOTERS, OBJECTORS = 44, 32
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

    def __init__(self, overview: Overview, taken: np.ndarray) -> None:
        pixels = overview.by_face[overview.face_pixels[0] :]
        pixels = pixels[~taken[pixels] & (overview.face_pixels[overview.faces[pixels]] >= MIN_FACE)]
        step = len(pixels) / SPOTS if len(pixels) > SPOTS else 1
        self._overview = overview
        self.pixels = pixels[np.arange(0, len(pixels) - 0.5, step).astype(int)]
        self._faces, self._distances = overview.faces[self.pixels], overview.points[2, self.pixels]
        self._areas = step * (self._distances / overview.focal) ** 2

    def worth(self, surface: Surface) -> np.ndarray:
        """The anchors that each deserves, by its face's size and colours."""
        checkpoint()
        overview, diameter = self._overview, surface.diameter
        widths = overview.face_widths[self._faces] / diameter
        # A face that is too wide may still be two things that touch.
        odds = np.interp(widths, (0.1, 0.35, 1.15, 1.6, 4, 10), (0.1, 1, 1, 0.25, 0.05, 0.01))
        if surface.colors.size:
            steps = (
                overview.shades[:, self.pixels, None] - surface.shades[:, None, :32]
            ) / SHADE_STEPS
            match = 1 / (1 + dot(steps, steps).min(axis=1) / 2) ** 2
            of_face = np.bincount(self._faces, match) / np.bincount(self._faces).clip(min=1)
            odds *= np.sqrt(match) * of_face[self._faces] + 0.01
        odds *= np.exp(-too_far(self._distances, diameter) / 2)
        shown = np.exp(np.median(surface.aspects[:2].sum(axis=0))) * 0.6
        is_sharp = self._distances * MIN_SPAN < diameter * overview.focal
        return ANCHORS_A_THING * odds * is_sharp * self._areas / shown

    def drawn(self, worth: np.ndarray, count: int) -> np.ndarray:
        """So many pixels, spread by their worth."""
        total = np.cumsum(worth)
        marks = (np.arange(count) + 0.5) / count * total[-1]
        return self.pixels[np.unique(np.searchsorted(total, marks))]


def leads_from(
    pixels: np.ndarray, surface: Surface, overview: Overview, count: int
) -> tuple[Poses, np.ndarray]:
    """Up to `count` poses in different places, best first, and the log odds that each is right."""
    poses = closer_look(voted(pixels, surface, overview), surface, overview, count)
    odds = promise(signs_of(poses, surface, overview, POINTS))
    odds -= too_far(poses.centers[:, 2], surface.diameter)
    kept = poses.distinct(odds, count, surface, None, 0.3)
    return poses[kept], odds[kept]


def voted(pixels: np.ndarray, surface: Surface, overview: Overview, each: int = 3) -> Poses:
    """The best few poses for each of these anchors."""
    anchors = overview.points[:, pixels, None]
    close = overview.pixels_of(anchors + _CLOSE * surface.diameter)
    is_close = length(overview.points[:, close] - anchors) < 1.5 * SMOOTHING * surface.diameter
    normals = overview.normals[:, close]
    is_close &= dot(normals, overview.normals[:, pixels, None]) > 0.6
    smooth = (normals * is_close).sum(axis=2) - 1e-3 * anchors[..., 0]
    axes = Poses(frames_along((smooth / length(smooth)).T), anchors[..., 0].T.astype(float))

    voters, normals = _voters(pixels, surface.diameter, overview)
    ballot = Ballot(axes, voters, _empty_space(anchors, surface.diameter, overview))
    poses = ballot.poses(surface, len(pixels), each)
    tolerance = tolerance_at(anchors[2], surface.diameter).repeat(each, axis=0)
    voters, normals = voters.repeat(each, axis=1), normals.repeat(each, axis=1)
    return refine(poses, surface, voters, normals, [4 * tolerance, 2 * tolerance])


def closer_look(poses: Poses, surface: Surface, overview: Overview, count: int) -> Poses:
    """The most promising, fitted to whatever is measured where they are."""
    odds = promise(signs_of(poses, surface, overview, *ROUGH_LOOK), rough=True)
    poses = poses[poses.distinct(odds, 3 * count, surface, surface.twins)]
    tolerance = tolerance_at(poses.centers[:, 2:], surface.diameter)
    for slacks in ((3, 2), (1.5, 1)):
        own = surface.planes[:, :200]
        shown = np.argsort(-facing(poses, own), axis=1)[:, :90]
        pixels = overview.pixels_of(poses.to_view(own[:3].take(shown, axis=1)))
        points = overview.points.take(pixels, axis=1) + FAR_AWAY * ~overview.stands[pixels]
        normals = overview.normals.take(pixels, axis=1)
        poses = refine(poses, surface, points, normals, [each * tolerance for each in slacks])
    return poses


def _voters(
    pixels: np.ndarray, diameter: float, overview: Overview
) -> tuple[np.ndarray, np.ndarray]:
    """Points near each anchor and their normals. Those of its own face come first."""
    anchors = overview.points[:, pixels, None]
    around = overview.pixels_of(anchors + _AROUND * diameter)
    is_near = length(overview.points.take(around, axis=1) - anchors) < 0.62 * diameter
    is_near &= overview.stands[around]
    is_own = overview.faces[around] == overview.faces[pixels, None]
    rank = np.linspace(0, 1, around.shape[1]) + 0.35 * ~is_own + 2 * ~is_near
    first = np.argsort(rank, axis=1)[:, :VOTERS]
    chosen, is_near = (np.take_along_axis(each, first, axis=1) for each in (around, is_near))
    points = overview.points.take(chosen, axis=1) + FAR_AWAY * ~is_near
    return points, overview.normals.take(chosen, axis=1)


def _empty_space(anchors: np.ndarray, diameter: float, overview: Overview) -> np.ndarray:
    """Points near each anchor that no object can reach: seen through, or behind the ground."""
    points, margin = anchors + _SPACE * diameter, 0.07 * diameter
    pixels = overview.pixels_of(points)
    is_seen_through = points[2] < overview.clear[pixels] - margin
    # Those straight in front of the anchor's own thing tell little: few poses reach there.
    is_own = overview.stands[pixels] & (overview.clear[pixels] < anchors[2] + 0.3 * diameter)
    is_behind = overview.is_ground[pixels] & (points[2] > overview.points[2, pixels] + margin)
    is_empty = is_seen_through & ~is_own | is_behind
    first = np.argsort(~is_empty, axis=1, kind='stable')[None, :, :OBJECTORS]
    return np.take_along_axis(points + FAR_AWAY * ~is_empty, first, axis=2)

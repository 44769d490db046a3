"""Features for and against a pose hypothesis, and the weights that turn them into logits."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.inference.streams import SIDE, Embed
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.frame_view import FrameView, tolerance_at
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.tasks.object_model import EVENLY_SPREAD, ObjectModel

Cues = dict[str, np.ndarray]  # by name, a value for each pose

# Of `shades_of`: variation that light and noise give a plain surface.
PLAIN = 0.035
# More of these speaks for a pose. All others speak against it.
FAVOURABLE = ('explained', 'confirmed', 'close', 'painted', 'pattern', 'detail')
LOOK_CUES = ('painted', 'pattern', 'detail', 'misprint', 'tint', 'shade')


def box_features(
    poses: Poses, surface: ObjectModel, view: BoxView, count: int, slack: float = 1.0
) -> Cues:
    """From `count` of the view's points, and up to twice as many of the surface's."""
    tolerance = np.float32(slack * view.tolerance)

    # From the view to the surface: does it account for what stands in the box?
    offset, normal, index = surface.offsets(poses.to_surface(view.cloud[:, :count]))
    distance = length(offset) / tolerance
    agreement = dot(normal, poses.directions_to_surface(view.normals[:, :count]))
    on = within(distance) * (agreement > 0.3)
    # A measured surface that goes on where this one ends belongs to something larger.
    reach = 2 + 0.08 * surface.diameter / tolerance
    beside = (distance > 1.5) & (distance < reach) & (agreement > 0.5)

    # From the surface to the view: is each part where the camera should have seen it?
    own = surface.planes[:, : min(2 * count, EVENLY_SPREAD)]
    placed, to_eye = poses.to_view(own[:3]), poses.eyes - own[:3, None]
    area = (dot(own[3:, None], to_eye) / length(to_eye)).clip(min=0) + np.float32(1e-6)
    pixels = view.pixels_of(placed)
    measured = view.points.take(pixels, axis=1)
    miss = length(surface.offsets(poses.to_surface(measured))[0]) / tolerance
    confirmed = within(miss) * view.stands.take(pixels)
    has_depth = area * (measured[2] > 0)
    is_seen_through = (view.clear.take(pixels) - placed[2] > 1.5 * tolerance) & (miss > 1)
    # Something just in front of it is no occluder, but another shape than this one.
    gap = placed[2] - measured[2]
    is_buried = (miss > 1.5) & (gap > 0) & (gap < 2 * tolerance + 0.1 * surface.diameter)

    sunk = -view.heights(placed).min(axis=1) - tolerance
    explained, confirmed = on.mean(axis=1), weighted_mean(confirmed, area)
    return {
        'explained': explained,
        'confirmed': confirmed,
        'scant': (0.4 - explained).clip(min=0) + (0.55 - confirmed).clip(min=0),
        'missed': np.sqrt(_missed(distance, on) + 0.002),
        'close': weighted_mean(within(2 * distance), on),
        'seen_through': np.sqrt(weighted_mean(is_seen_through, has_depth) + 0.005),
        'buried': np.sqrt(weighted_mean(is_buried, has_depth) + 0.005),
        'overflow': np.sqrt((beside.sum(axis=1) / (on.sum(axis=1) + 1)).clip(0, 1) + 0.005),
        'sunk': np.sqrt((sunk / surface.diameter).clip(0, 0.25) + 0.005),
        **_box_cues(placed, view, explained),
        **_look_cues(surface, index, view, on),
    }


def _missed(distance: np.ndarray, on: np.ndarray) -> np.ndarray:
    """The share of points that a pose is far from, though one that explains more lies on them.

    A mug's handle is lost in the noise of all its points, but not here.
    """
    totals, missed = on.sum(axis=1), np.zeros(len(on), np.float32)
    for better in np.argsort(-totals)[:3]:
        far = np.mean((distance > 2) & (on[better] > 0.7), axis=1)
        missed = np.maximum(missed, far * (totals < totals[better] * 1.03))
    return missed.clip(max=0.1)


def _look_cues(surface: ObjectModel, index: np.ndarray, view: BoxView, weights: np.ndarray) -> Cues:
    """Of the cloud's first N points, against the surface's at H x N."""
    if not surface.colors.size:
        return dict.fromkeys(LOOK_CUES, np.zeros(len(index)))
    count = index.shape[1]
    weights = weights / (weights.sum(axis=1, keepdims=True) + np.float32(1e-6))
    both = surface.shades.take(index, axis=1), view.shades[:, None, :count]
    means = [(each * weights).sum(axis=2, keepdims=True) for each in both]
    own, seen = (each - mean for each, mean in zip(both, means, strict=True))
    pattern, contrast = correlation(own, seen, weights)
    # Light and shadow change slowly, so what differs between neighbours is print.
    near = view.neighbours(count)
    steps = [each - each.take(near, axis=2) for each in both]
    detail, _ = correlation(steps[0], steps[1], np.minimum(weights, weights.take(near, axis=1)) / 2)
    shift = (means[0] - means[1])[..., 0]
    return {
        'painted': np.ones(len(index)),
        'pattern': pattern,
        'detail': detail,
        'misprint': contrast * (1 - pattern.clip(min=0)),
        'tint': np.hypot(shift[1], shift[2]).clip(0.03, 0.5),
        'shade': np.abs(shift[0]).clip(0.08, 0.4),
    }


def correlation(
    own: np.ndarray, seen: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """And, from 0 to 1, how much of a pattern the surface has to show."""
    shared, own_power, seen_power = (
        (dot(first, second) * weights).sum(axis=1)
        for first, second in ((own, seen), (own, own), (seen, seen))
    )
    share = shared / np.sqrt((own_power + PLAIN**2) * (seen_power + PLAIN**2))
    return share, np.sqrt(own_power / (own_power + 4 * PLAIN**2))


def _box_cues(placed: np.ndarray, view: BoxView, explained: np.ndarray) -> Cues:
    """How far the outline reaches beyond the box's sides, and stays short of them."""
    rays = placed[:2] / placed[2].clip(min=1e-3)
    sides = np.concatenate([rays.max(axis=2), -rays.min(axis=2)])
    excess = (sides - np.tile(view.reach, 2)[:, None]) / (view.reach.mean() * 2)
    too_small = (-excess - 0.04).clip(0, 0.25).mean(axis=0)
    return {
        'too_large': (excess - 0.04).clip(0, 0.4).mean(axis=0),
        'too_small': too_small,
        # A loose box is harmless if nothing else is in it.
        'only_a_part': too_small * (1 - explained),
    }


def within(distance: np.ndarray) -> np.ndarray:
    """1 near zero, a half at one, and soon nothing."""
    return 1 / (1 + np.square(np.square(distance)))


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (values * weights).sum(axis=1) / (weights.sum(axis=1) + 1e-6)


# Features from a whole frame, which need no box.

# More of these speaks for a pose. All others speak against it.
FAVOURABLE_IN_FRAME = (
    'confirmed',
    'close',
    'aligned',
    'whole',
    'edged',
    'span',
    'painted',
    'pattern',
    'curved',
)
LOOK_SIGNS = ('painted', 'pattern', 'tint', 'shade')
# Of the diameter: how far beyond its outline a surface is seen to end.
BEYOND = 0.06
# A smaller share of its faces says no more, since things that touch may have one in common.
JOINED = 0.6
# Pixels across. On fewer, many shapes fit by chance.
AMPLE_SPAN = 40


def facing(poses: Poses, planes: np.ndarray) -> np.ndarray:
    """H x N: the cosine between each normal and the way to the camera."""
    to_eye = poses.eyes - planes[:3, None]
    return dot(planes[3:, None], to_eye) / length(to_eye)


def frame_features(
    poses: Poses, surface: ObjectModel, frame_view: FrameView, count: int, slack: float = 1.0
) -> Cues:
    """From `count` of the surface's points. The poses are in the camera's axes."""
    diameter, distance = surface.diameter, poses.centers[:, 2:].clip(min=0.05)
    tolerance = slack * tolerance_at(distance, diameter)
    own = surface.planes[:, :count]
    placed, cosines = poses.to_view(own[:3]), facing(poses, own)
    area = cosines.clip(min=0) + np.float32(1e-6)
    pixels = frame_view.pixels_of(placed)
    measured = frame_view.points.take(pixels, axis=1)
    offset, normal, index = surface.offsets(poses.to_surface(measured))
    miss, gap = length(offset) / tolerance, placed[2] - measured[2]
    normals = frame_view.normals.take(pixels, axis=1)
    agreement = dot(normal, poses.directions_to_surface(normals))
    on = within(miss) * frame_view.stands[pixels] * (agreement > 0.3) * area
    has_depth = area * (measured[2] > 0)
    is_seen_through = (frame_view.clear[pixels] - placed[2] > 1.5 * tolerance) & (miss > 1)
    is_buried = (miss > 1.5) & (gap > 0) & (gap < 2 * tolerance + 0.1 * diameter)
    is_sunk = frame_view.is_ground[pixels] & (miss > 1) & (gap > 0)

    # A face that it lies on should be all its own.
    marks = (np.arange(4) + 0.5) / 4 * on.sum(axis=1, keepdims=True)
    quarters = (np.cumsum(on, axis=1)[:, None] < marks[..., None]).sum(axis=2).clip(max=count - 1)
    faces = frame_view.faces[np.take_along_axis(pixels, quarters, axis=1)]
    across = frame_view.across(faces.ravel(), count // 12).reshape(len(poses), -1)
    astray = length(surface.offsets(poses.to_surface(frame_view.points.take(across, axis=1)))[0])

    confirmed = on.sum(axis=1) / area.sum(axis=1)
    mean_normal = (normals * on).sum(axis=2) / (on.sum(axis=1) + 1e-6)
    return {
        'confirmed': confirmed,
        'scant': (0.5 - confirmed).clip(min=0),
        'cut_off': frame_view.is_border[pixels].mean(axis=1),
        'close': weighted_mean(within(2 * miss), on),
        'aligned': -np.sqrt(1.01 - weighted_mean(agreement, on)),
        'curved': np.sqrt(1.01 - length(mean_normal)),
        'seen_through': np.sqrt(weighted_mean(is_seen_through, has_depth) + 0.005),
        'buried': np.sqrt(weighted_mean(is_buried, has_depth) + 0.005),
        'sunk': np.sqrt(weighted_mean(is_sunk, has_depth) + 0.005),
        'whole': within(astray / (2 * tolerance)).mean(axis=1).clip(min=JOINED),
        'span': np.log((diameter * frame_view.sharpness / distance[:, 0]).clip(10, AMPLE_SPAN)),
        **_outline_signs(poses, placed, surface, frame_view, tolerance),
        **_look_signs(surface, index, frame_view.shades.take(pixels, axis=1), on),
    }


def _outline_signs(
    poses: Poses,
    placed: np.ndarray,
    surface: ObjectModel,
    frame_view: FrameView,
    tolerance: np.ndarray,
) -> Cues:
    """Where a thing ends, depth falls away or reaches the ground. Part of a larger one goes on."""
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    ways = np.array([np.cos(angles), np.sin(angles), 0 * angles], np.float32)
    slopes = (placed[:2] / placed[2].clip(min=1e-3)).transpose(1, 2, 0)
    rim = np.take_along_axis(placed, (slopes @ ways[:2]).argmax(axis=1)[None], axis=2)
    step = BEYOND * surface.diameter + 1.5 * rim[2] / frame_view.focal
    pixels = frame_view.pixels_of(rim + ways[:, None] * step)
    beyond = frame_view.points.take(pixels, axis=1)
    reach = 2 * step + tolerance
    is_edge = frame_view.is_ground[pixels] | (beyond[2] - rim[2] > reach)
    goes_on = frame_view.stands[pixels] & (np.abs(beyond[2] - rim[2]) < reach)
    goes_on &= length(surface.offsets(poses.to_surface(beyond))[0]) > 1.5 * tolerance
    return {'edged': is_edge.mean(axis=1), 'goes_on': goes_on.mean(axis=1)}


def _look_signs(surface: ObjectModel, index: np.ndarray, seen: np.ndarray, on: np.ndarray) -> Cues:
    if not surface.colors.size:
        return dict.fromkeys(LOOK_SIGNS, np.zeros(len(index)))
    weights = on / (on.sum(axis=1, keepdims=True) + np.float32(1e-6))
    both = surface.shades.take(index, axis=1), seen
    means = [(each * weights).sum(axis=2, keepdims=True) for each in both]
    shift = (means[0] - means[1])[..., 0]
    return {
        'painted': np.ones(len(index)),
        'pattern': correlation(both[0] - means[0], both[1] - means[1], weights)[0],
        'tint': np.hypot(shift[1], shift[2]).clip(0.03, 0.5),
        'shade': np.abs(shift[0]).clip(0.08, 0.4),
    }


# The backbone's opinion on poses that fit alike: which of them looks most like the picture.


def likeness(poses: Poses, surface: ObjectModel, view: BoxView, eye: Embed) -> np.ndarray:
    """The cosine between the features of the picture and of each pose, painted over it."""
    pixels = np.flatnonzero(view.stands & (view.out < 1.2))
    offset, _, index = surface.offsets(poses.to_surface(view.points.take(pixels, axis=1)))
    # All get the same outline, so that only what is printed inside it differs.
    is_on = (length(offset) < 2 * view.tolerance).all(axis=0)
    if not is_on.any():
        return np.zeros(len(poses))
    rows, columns = (each - each.min() for each in np.divmod(pixels[is_on], view.size[0]))

    def picture(colors: np.ndarray) -> np.ndarray:
        canvas = np.full((rows.max() + 1, columns.max() + 1, 3), 0.5, np.float32)
        # Whatever the light's colour and strength.
        canvas[rows, columns] = (colors / (2 * colors.mean(axis=0) + 1)).clip(0, 1)
        return cv2.resize(cv2.GaussianBlur(canvas, (0, 0), 0.8), (SIDE, SIDE))

    seen = view.color.reshape(-1, 3)[pixels[is_on]]
    features = eye([picture(each) for each in (seen, *surface.colors[index[:, is_on]])])
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-9
    return np.einsum('pf,f->p', features[1:], features[0])


# The weights. recipes/pose_weights.py and search_weights.py fit the files on rendered scenes.

Weights = dict[str, dict[str, float]]  # by purpose, then by cue

FILE = Path(__file__).with_name('weights_old.json')
SEARCH_FILE = FILE.with_name('search_weights.json')
# The logit that a feature loses beyond its limit, per distance from its usual value to that limit.
VETO = 6
# While poses are still rough. These only decide which are worth more work.
ROUGH = {
    'explained': 6,
    'confirmed': 4,
    'seen_through': -8,
    'sunk': -6,
    'too_large': -10,
    'too_small': -10,
    'pattern': 2,
    'tint': -8,
    'painted': 0.8,
}


@cache
def fitted() -> Weights:
    return msgspec.json.decode(FILE.read_bytes())


@cache
def fitted_for_search() -> Weights:
    return msgspec.json.decode(SEARCH_FILE.read_bytes())


def weighed(features: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return weights.get('bias', 0) + sum(weights.get(name, 0) * features[name] for name in features)


def rough_logit(features: Mapping[str, Any]) -> Any:
    return weighed(features, ROUGH)


def pose_logit(features: Mapping[str, Any]) -> Any:
    """The log odds of a pose against other poses of the same surface."""
    return weighed(features, fitted()['pose'])


def proposal_logit(features: Mapping[str, Any], rough: bool = False) -> Any:
    """The log odds that a pose from the search of a whole frame is on the thing."""
    return weighed(features, fitted_for_search()['rough' if rough else 'promise'])


def frame_presence_logit(evidence: Mapping[str, float]) -> float:
    """The log odds that a fitted surface is there, given that a whole frame was searched for it."""
    return float(weighed(evidence, fitted_for_search()['found']))


def presence_logit(features: Mapping[str, Any], weights: Weights | None = None) -> Any:
    """The log odds that a surface is in the box, by the cues of its best pose."""
    weights = weights or fitted()
    return weighed(weights['usual'], weights['presence']) - sum(losses(features, weights).values())


def losses(features: Mapping[str, Any], weights: Weights) -> dict[str, Any]:
    """The log odds that each cue costs, against what is usual for a right pose."""
    usual = weights['usual']
    lost = {name: weights['presence'][name] * (usual[name] - features[name]) for name in usual}
    # No good showing elsewhere makes up for what right poses hardly ever show.
    for name, limit in weights['limit'].items():
        lost[name] += VETO * np.maximum(features[name] - limit, 0) / (limit - usual[name])
    return lost

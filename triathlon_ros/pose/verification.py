"""Draw a model at each pose, and compare its depth, outline, inner edges and colours with a frame.

A feature is NaN where the frame or the model has nothing to tell it by.
"""

from __future__ import annotations

import math

import numpy as np

from triathlon_ros.pose.drawing import EMPTY, MAX_EDGES, Drawing, draw, draw_depth, drawn_at
from triathlon_ros.pose.kernels import (
    MASK_SAMPLES,
    Images,
    Motion,
    Tables,
    Vector,
    cross,
    dot,
    is_in_view,
    kernel,
    lifted,
    motion_at,
    offset_from,
    pixel,
    plus,
    projected,
    put,
    rotated,
    row,
    scaled,
    shade_at,
    solve,
    to_camera,
    to_model,
    tolerance_at,
    unit,
    within,
)
from triathlon_ros.pose.refinement import REACH, color_edges, match_edges, own_mask, stride_at
from triathlon_ros.tasks.object_model import MARGIN

# In the order in which `compare` gives them. Each function below says what its own mean.
FEATURES = (
    *('confirmed', 'agreeing', 'close', 'seen_through', 'buried', 'hidden', 'relief', 'coarse'),
    *('span', 'sunk', 'raised', 'stepped', 'goes_on', 'overrun', 'unbounded'),
    *('edge', 'sharp', 'astray', 'inner', 'inner_sharp', 'bleeds'),
    *('pattern', 'detail', 'misprint', 'tint', 'shade', 'in_mask', 'of_mask', 'overlap'),
    *('offset', 'swell', 'missing', 'extra'),
)
FEATURE_COUNT = len(FEATURES)
POINTS = 1200
PLAIN = 0.06  # the variation in `shade_at` that light and noise give a plain surface
NO_PLANE = (0.0, 0.0, 0.0)
INEXACT = 0.02  # diameters, by which a mesh may differ from its object without being another
RAYS = 36  # across a diameter


@kernel
def _ratio(part: float, whole: float, least: float) -> float:
    return part / whole if whole >= least else math.nan


@kernel
def _fitted_plane(points: np.ndarray, weights: np.ndarray) -> Vector:
    """The m for which m . p is 1 on the plane, and less on the camera's side."""
    sums = np.zeros((3, 4))
    for index in range(len(weights)):
        for i in range(3):
            sums[i, 3] += weights[index] * points[index, i]
            for j in range(3):
                sums[i, j] += weights[index] * points[index, i] * points[index, j]
    solve(sums)
    return sums[0, 3], sums[1, 3], sums[2, 3]


@kernel
def _height(plane: Vector, point: Vector) -> float:
    """A metre where there is no plane."""
    size = math.sqrt(dot(plane, plane))
    return (1 - dot(plane, point)) / size if size else 1.0


@kernel
def _support(
    images: Images, diameter: float, pose: Motion, edges: np.ndarray, tolerance: float
) -> Vector:
    """The plane that most of the outline's surroundings lie on, by RANSAC."""
    camera, depth, around, count = images.camera, images.depth, np.empty((MAX_EDGES, 3)), 0
    for index in range(len(edges)):
        u, v = projected(camera, to_camera(pose, row(edges, index, 0)))
        out = (0.1 + 0.07 * (index % 4)) * diameter * camera[0] / pose[3][2]
        u, v = u + out * edges[index, 3], v + out * edges[index, 4]
        measured = depth[pixel(camera, u, v)]
        if edges[index, 5] and measured > 0:
            put(around, count, 0, lifted(camera, u, v, measured))
            count += 1
    best, most = NO_PLANE, max(0.35 * count, 12)
    for trial in range(min(count // 3, 32)):
        first = row(around, 3 * trial, 0)
        second, third = row(around, 3 * trial + 1, 0), row(around, 3 * trial + 2, 0)
        normal = unit(cross(plus(second, first, -1.0), plus(third, first, -1.0)))
        offset, inliers = dot(normal, first), 0
        for index in range(count):
            inliers += abs(dot(normal, row(around, index, 0)) - offset) < tolerance
        if inliers > most and abs(offset) > 0.1 * first[2]:
            best, most = scaled(normal, 1 / offset), inliers
    if not dot(best, best):
        return best
    weights = np.empty(count)
    for index in range(count):
        weights[index] = abs(_height(best, row(around, index, 0))) < tolerance
    return _fitted_plane(around, weights)


@kernel
def _depth_features(
    images: Images,
    model: Tables,
    pose: Motion,
    shown: np.ndarray,
    plane: Vector,
    tolerance: float,
    inliers: np.ndarray,
) -> tuple[float, ...]:
    """Shares of the drawn surface. `inliers` gets each point's weight, if depth confirms it."""
    camera, depth, clear, points = images.camera, images.depth, images.clear, model.points
    diameter, placed = model.diameter, np.empty((len(shown), 3))
    area = measured_area = confirmed = close = seen_through = buried = hidden = raised = 1e-6
    for number, index in enumerate(shown):
        point = to_camera(pose, row(points, index, 0))
        u, v = projected(camera, point)
        at, facing = pixel(camera, u, v), -dot(rotated(pose, row(points, index, 3)), unit(point))
        put(placed, number, 0, point)
        area, inliers[number] = area + facing, 0
        if depth[at] <= 0:
            hidden += facing * (not is_in_view(camera, u, v))
            continue
        gap = (depth[at] - point[2]) * max(facing, 0.3)
        inliers[number] = weight = facing * within(gap / (1.3 * tolerance))
        confirmed, close = confirmed + weight, close + weight * within(2.5 * gap / tolerance)
        raised += weight * min(max(_height(plane, point) / tolerance - 0.5, 0.0), 1.0)
        # What is just in front of it is no occluder, but another shape than this one.
        if gap < -2 * tolerance - 0.08 * diameter:
            hidden += facing
            continue
        measured_area += facing
        buried += (facing - weight) * (gap < -1.5 * tolerance)
        seen_through += facing * ((clear[at] - point[2]) * max(facing, 0.3) > 1.5 * tolerance)

    # A flat patch fits too many things.
    flat, relief, lowest = _fitted_plane(placed, inliers), 0.0, 1.0
    for number in range(len(shown)):
        relief += inliers[number] * _height(flat, row(placed, number, 0)) ** 2 / confirmed
    for index in range(300):
        lowest = min(lowest, _height(plane, to_camera(pose, row(points, index, 0))))
    has_plane, pixels = 1.0 if dot(plane, plane) else math.nan, diameter * camera[0] / pose[3][2]
    return (
        confirmed / area,
        confirmed / max(measured_area, 0.05 * area),
        close / (confirmed + 0.02 * area),
        seen_through / measured_area,
        buried / measured_area,
        hidden / area,
        math.sqrt(relief) / tolerance,
        tolerance / diameter,
        math.log(math.sqrt(confirmed / len(points[:POINTS])) * pixels + 5),
        # A plane that it is flush with may be the tops of its neighbours.
        has_plane * max(-lowest - tolerance, 0.0) / diameter * raised / confirmed,
        has_plane * raised / confirmed,
    )


@kernel
def _edge_features(
    images: Images,
    model: Tables,
    pose: Motion,
    edges: np.ndarray,
    drawn: np.ndarray,
    plane: Vector,
    tolerance: float,
) -> tuple[float, ...]:
    """Of the edges that nothing hides: does the thing end at the outline, and has it the others?"""
    camera, depth, color, diameter = images.camera, images.depth, images.color, model.diameter
    points, nearest = model.points, model.nearest
    stride, strengths = stride_at(camera, pose[3][2], diameter), np.zeros(2 * REACH + 1)
    outline = probed = stepped = goes_on = overrun = unbounded = 0.0
    edge = sharp = astray = inner = inner_edge = inner_sharp = bleeds = 0.0
    for index in range(len(edges)):
        point = to_camera(pose, row(edges, index, 0))
        u, v = projected(camera, point)
        du, dv = stride * edges[index, 3], stride * edges[index, 4]
        inside = depth[pixel(camera, u - 3 * du, v - 3 * dv)]
        front = min(drawn_at(drawn, pose[3], diameter, point), point[2])
        is_hidden = 0 < inside < front - 2 * tolerance - 0.04 * diameter
        if is_hidden or not is_in_view(camera, u + 3 * du, v + 3 * dv):
            continue

        # The picture should have an edge just here, and less of one to either side.
        if images.channels:
            color_edges(color, camera, u, v, du, dv, strengths)
        here = max(strengths[REACH - 1], strengths[REACH], strengths[REACH + 1])
        aside = mean = 0.0
        for k in range(REACH - 2):
            aside = max(aside, strengths[k], strengths[2 * REACH - k])
            mean += (strengths[k] + strengths[2 * REACH - k]) / (2 * REACH - 4)
        is_peak = min(max((here - aside) / 0.1, 0.0), 1.0)
        if not edges[index, 5]:
            inner, inner_edge = inner + 1, inner_edge + here - mean
            inner_sharp += is_peak
            continue
        outline, edge, sharp = outline + 1, edge + here - mean, sharp + is_peak
        astray += min(max((aside - here) / 0.15, 0.0), 1.0)
        step = plus(
            shade_at(color, pixel(camera, u + 3 * du, v + 3 * dv)),
            shade_at(color, pixel(camera, u - 3 * du, v - 3 * dv)),
            -1.0,
        )
        is_seamless = within(math.sqrt(dot(step, step)) / 0.15) * within(here / 0.35)
        bleeds += is_seamless

        # Beyond it, depth should fall away or reach the support. Part of a larger thing goes on.
        far = depth[pixel(camera, u + 8 * du, v + 8 * dv)]
        if far <= 0:
            continue
        beyond, probed = lifted(camera, u + 8 * du, v + 8 * dv, far), probed + 1
        reach = 2 * tolerance + 8 * stride * point[2] / camera[0]
        rise = _height(plane, lifted(camera, u - 3 * du, v - 3 * dv, inside)) if inside else 0.0
        is_support = abs(_height(plane, beyond)) < tolerance
        is_step = far - point[2] > reach or (is_support and rise > tolerance)
        deeper = depth[pixel(camera, u - 8 * du, v - 8 * dv)]
        ahead = inside + (inside - deeper) * 11 / 5
        is_level = within((far - ahead) / (2 * tolerance)) * (min(inside, deeper) > 0)
        stepped += is_step
        goes_on += is_level * (not is_step)
        unbounded += is_seamless * (not is_step) * (abs(far - point[2]) < reach and not is_support)
        near = depth[pixel(camera, u + 4 * du, v + 4 * dv)]
        if near > 0:
            beside = lifted(camera, u + 4 * du, v + 4 * dv, near)
            local = to_model(pose, beside)
            offset = offset_from(points, nearest, model.corner, model.cell, local)[0]
            is_near = dot(offset, offset) < (0.6 * reach) ** 2
            overrun += is_near and _height(plane, beside) > 1.5 * tolerance
    has_picture = 1.0 if images.channels else math.nan
    return (
        _ratio(stepped, probed, 8),
        _ratio(goes_on, probed, 8),
        _ratio(overrun, probed, 8),
        _ratio(unbounded, probed, 8),
        has_picture * edge / (outline + 10),
        has_picture * sharp / (outline + 10),
        has_picture * _ratio(astray, outline, 8),
        has_picture * _ratio(inner_edge, inner + 10, 20),
        has_picture * _ratio(inner_sharp, inner + 10, 20),
        has_picture * _ratio(bleeds, outline, 8),
    )


@kernel
def _tints(shade: Vector, channels: int) -> Vector:
    """Brightness, and two axes of tint that shadow leaves alone."""
    light = 0.3 * shade[0] + 0.55 * shade[1] + 0.15 * shade[2]
    if channels < 3:
        return light, 0.0, 0.0
    return 0.6 * light, 0.8 * (shade[0] - shade[1]), 0.8 * (shade[1] - shade[2])


@kernel
def color_features(
    images: Images, model: Tables, pose: Motion, shown: np.ndarray, weights: np.ndarray
) -> tuple[float, ...]:
    """Correlations of its texture and of that's detail, the lack of them, and mean differences."""
    camera, color, points, shades = images.camera, images.color, model.points, model.shades
    if not (len(shades) and images.channels):
        return math.nan, math.nan, math.nan, math.nan, math.nan
    # Light and shadow change slowly, so what differs from the mean of its block is texture.
    both, blocks = np.empty((len(shown), 6)), np.empty(len(shown), np.int64)
    means, middle = np.zeros((65, 7)), projected(camera, pose[3])
    scale = 6 * pose[3][2] / (camera[0] * model.diameter)
    for number, index in enumerate(shown):
        u, v = projected(camera, to_camera(pose, row(points, index, 0)))
        put(both, number, 0, _tints(row(shades, index, 0), images.channels))
        put(both, number, 3, _tints(shade_at(color, pixel(camera, u, v)), images.channels))
        across, down = int((u - middle[0]) * scale + 4), int((v - middle[1]) * scale + 4)
        blocks[number] = block = 8 * (down % 8) + across % 8
        for each in (block, 64):
            means[each, 6] += weights[number]
            for k in range(6):
                means[each, k] += weights[number] * both[number, k]
    total, moments = means[64, 6] + 1e-6, np.zeros((2, 3))
    for number in range(len(shown)):
        for level, each in enumerate((64, blocks[number])):
            share = -1 / (means[each, 6] + 1e-6)
            own = plus(row(both, number, 0), row(means, each, 0), share)
            seen = plus(row(both, number, 3), row(means, each, 3), share)
            sums = dot(own, seen), dot(own, own), dot(seen, seen)
            put(moments, level, 0, plus(row(moments, level, 0), sums, weights[number] / total))
    whole, fine = row(moments, 0, 0), row(moments, 1, 0)
    pattern = whole[0] / math.sqrt((whole[1] + PLAIN**2) * (whole[2] + PLAIN**2))
    detail = fine[0] / math.sqrt((fine[1] + PLAIN**2) * (fine[2] + PLAIN**2))
    if whole[1] < 1e-6:  # One flat colour has no texture to match.
        pattern = detail = math.nan
    contrast = whole[1] / (whole[1] + 4 * PLAIN**2)
    # Cameras differ more in how strong a colour is than in its hue.
    own, seen = scaled(row(means, 64, 0), 1 / total), scaled(row(means, 64, 3), 1 / total)
    strength = math.hypot(own[1], own[2]) + math.hypot(seen[1], seen[2])
    tint = math.hypot(own[1] - seen[1], own[2] - seen[2]) / (1 + strength)
    tint = tint if images.channels == 3 else math.nan
    return pattern, detail, contrast * (1 - pattern * (pattern > 0)), tint, abs(own[0] - seen[0])


@kernel
def _mask_features(
    images: Images,
    model: Tables,
    pose: Motion,
    shown: np.ndarray,
    inliers: np.ndarray,
    drawn: np.ndarray,
    mask: int,
) -> tuple[float, ...]:
    """Its share that lies in one instance mask, that mask's share that it covers, and both."""
    camera, labels, points, samples = images.camera, images.labels, model.points, images.samples
    if not mask:
        lacking = 0.0 if len(samples) > 1 else math.nan
        return lacking, math.nan, lacking
    inside = total = covered = 1e-6
    for number, index in enumerate(shown):
        u, v = projected(camera, to_camera(pose, row(points, index, 0)))
        total += inliers[number]
        inside += inliers[number] * (labels[pixel(camera, u, v)] == mask)
    for index in range(MASK_SAMPLES):
        ray = lifted(camera, samples[mask, index, 0], samples[mask, index, 1], 1.0)
        covered += (drawn_at(drawn, pose[3], model.diameter, ray) < EMPTY) / MASK_SAMPLES
    return inside / total, covered, covered * inside / total


@kernel
def _offset_features(
    images: Images, model: Tables, pose: Motion, drawing: Drawing, count: int, mask: int
) -> tuple[float, ...]:
    """In diameters: how far the frame's outline is from the drawn one, and how far outside it."""
    camera, edges, matches = images.camera, drawing.edges, np.zeros((count, 3))
    match_edges(images, model.diameter, pose, drawing, count, mask, 2.0, matches)
    scale, total, offset, swell = pose[3][2] / (camera[0] * model.diameter), 0.0, 0.0, 0.0
    for index in range(count):
        u, v = projected(camera, to_camera(pose, row(edges, index, 0)))
        out = (matches[index, 0] - u) * edges[index, 3] + (matches[index, 1] - v) * edges[index, 4]
        weight = matches[index, 2] * edges[index, 5]
        total += weight
        offset += weight * scale * max(abs(out) - 1, 0.0)
        swell += weight * scale * out
    return _ratio(offset, total, 4), _ratio(abs(swell), total, 4)


@kernel
def _missing(
    images: Images, model: Tables, pose: Motion, shown: np.ndarray, tolerance: float
) -> float:
    """The root of the share that lies well inside empty space, as a stud that the thing lacks."""
    camera, clear, points, missing = images.camera, images.clear, model.points, 0
    aside = INEXACT * model.diameter * camera[0] / pose[3][2]
    for index in shown:
        point = to_camera(pose, row(points, index, 0))
        u, v = projected(camera, point)
        facing = -dot(rotated(pose, row(points, index, 3)), unit(point))
        beyond = point[2] + 2 * tolerance / max(facing, 0.3)
        missing += clear[pixel(camera, u, v)] > beyond and beyond < min(
            clear[pixel(camera, u - aside, v)],
            clear[pixel(camera, u + aside, v)],
            clear[pixel(camera, u, v - aside)],
            clear[pixel(camera, u, v + aside)],
        )
    return math.sqrt(missing / (len(shown) + 1))


@kernel
def _extra(
    images: Images, model: Tables, pose: Motion, plane: Vector, mask: int, tolerance: float
) -> float:
    """The root of the share of the thing's points within its bounds that lie well off it."""
    camera, depth, clear, labels = images.camera, images.depth, images.clear, images.labels
    points, nearest, diameter = model.points, model.nearest, model.diameter
    inset, (u, v) = MARGIN * diameter - 1.5 * tolerance, projected(camera, pose[3])
    step, inside, extra = diameter * camera[0] / pose[3][2] / RAYS, 10, 0
    for down in range(-RAYS // 2, RAYS // 2 + 1):
        for across in range(-RAYS // 2, RAYS // 2 + 1):
            x, y = u + across * step, v + down * step
            at = pixel(camera, x, y)
            is_smooth = depth[at] - clear[at] < 2 * tolerance + INEXACT * diameter
            if not (depth[at] > 0 and is_smooth and (not mask or labels[at] == mask)):
                continue
            point = lifted(camera, x, y, depth[at])
            local, is_inside = to_model(pose, point), _height(plane, point) > 1.5 * tolerance
            for k in range(3):
                along = local[k] - model.corner[k]
                is_inside &= inset < along < model.cell[k] * nearest.shape[k] - inset
            if is_inside:
                offset = offset_from(points, nearest, model.corner, model.cell, local)[0]
                inside += 1
                extra += dot(offset, offset) > (1.5 * tolerance + INEXACT * diameter) ** 2
    return math.sqrt(extra / inside)


@kernel
def compare(
    images: Images, model: Tables, rotations: np.ndarray, centers: np.ndarray, drawing: Drawing
) -> tuple[np.ndarray, np.ndarray]:
    """For each pose, its FEATURES, and the plane around it as `_fitted_plane` gives one."""
    features, planes = np.empty((len(centers), FEATURE_COUNT)), np.empty((len(centers), 3))
    for number in range(len(centers)):
        pose = motion_at(rotations, centers, number)
        tolerance = tolerance_at(images.noise, pose[3][2], model.diameter)
        point_count, edge_count = draw(model, pose, POINTS, drawing)
        shown, edges = drawing.points[:point_count], drawing.edges[:edge_count]
        plane = _support(images, model.diameter, pose, edges, tolerance)
        inliers, mask = np.empty(point_count), own_mask(images, model, pose, shown)
        values = (
            _depth_features(images, model, pose, shown, plane, tolerance, inliers)
            + _edge_features(images, model, pose, edges, drawing.depth, plane, tolerance)
            + color_features(images, model, pose, shown, inliers)
            + _mask_features(images, model, pose, shown, inliers, drawing.depth, mask)
            + _offset_features(images, model, pose, drawing, edge_count, mask)
            + (_missing(images, model, pose, shown, tolerance),)
            + (_extra(images, model, pose, plane, mask, tolerance),)
        )
        for index in range(FEATURE_COUNT):
            features[number, index] = values[index]
        put(planes, number, 0, plane)
    return features, planes


@kernel
def explained(
    images: Images, model: Tables, rotations: np.ndarray, centers: np.ndarray, drawn: np.ndarray
) -> np.ndarray:
    """The flat indices of the pixels whose points lie on the model, at the first pose."""
    camera, depth, points, nearest = images.camera, images.depth, model.points, model.nearest
    pose, diameter = motion_at(rotations, centers, 0), model.diameter
    draw_depth(points, diameter, pose, drawn)
    limit = (2 * tolerance_at(images.noise, pose[3][2], diameter)) ** 2
    (u, v), reach = projected(camera, pose[3]), 0.8 * diameter * camera[0] / pose[3][2]
    (top, left), (bottom, right) = (
        pixel(camera, u - reach, v - reach),
        pixel(camera, u + reach, v + reach),
    )
    pixels, count = np.empty(max(bottom - top, 0) * max(right - left, 0), np.int64), 0
    for down in range(top, bottom):
        for across in range(left, right):
            point = lifted(camera, float(across), float(down), depth[down, across])
            if point[2] > 0 and drawn_at(drawn, pose[3], diameter, point) < EMPTY:
                local = to_model(pose, point)
                offset = offset_from(points, nearest, model.corner, model.cell, local)[0]
                if dot(offset, offset) < limit:
                    pixels[count] = down * camera[3] + across
                    count += 1
    return pixels[:count]

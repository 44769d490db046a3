"""Rough poses, from instance masks and from votes in depth. Each finds what the other misses.

A mask is matched against templates: small depth images of the model from all sides.

Votes follow Drost et al., 2010. Laying a pivot of the model onto an anchor in the frame, normal to
normal, leaves only the spin about that normal. The model's `shells` say, for every pivot and spin,
whether a point lies on it. Measured points vote for such poses, and empty space against them.
"""

from __future__ import annotations

import math

import numpy as np

from triathlon_ros.pose.drawing import EMPTY, draw_depth, drawn_at
from triathlon_ros.pose.kernels import (
    MASK_SAMPLES,
    Images,
    Motion,
    Tables,
    Vector,
    cross,
    dot,
    kernel,
    lifted,
    motion_at,
    offset_from,
    pixel,
    plus,
    projected,
    pull,
    put,
    rotated,
    row,
    scaled,
    solve,
    stepped,
    store,
    to_camera,
    to_model,
    tolerance_at,
    unit,
    unrotated,
    within,
)
from triathlon_ros.pose.refinement import own_mask
from triathlon_ros.pose.verification import color_features
from triathlon_ros.tasks.object_model import (
    CELL,
    LEVELS,
    LEVELS_BELOW,
    PIVOTS,
    RINGS,
    SMOOTHING,
    SPINS,
)

# A template's rays lie on so many circles, out to a share of the diameter.
CIRCLES, SPOKES, RADIUS = 8, 24, 0.6
OUTSIDE, UNKNOWN = 9.0, -9.0  # in place of a depth, in diameters from the middle of what shows
VOTERS, GOLDEN_ANGLE = 80, 2.39996
ROUGH_POINTS = 200
_COSINES, _SINES = np.cos(np.arange(12) * math.pi / 6), np.sin(np.arange(12) * math.pi / 6)
WORDS = PIVOTS // 64  # of `shells`, for one spin


@kernel
def _axes_along(normal: Vector) -> Motion:
    """Rows, as the columns of `frames_along`."""
    first = unit(cross((1.0, 0.0, 0.0) if abs(normal[0]) < 0.7 else (0.0, 1.0, 0.0), normal))
    return first, cross(normal, first), normal, (0.0, 0.0, 0.0)


@kernel
def _laid(own: Motion, seen: Motion, spin: float, pivot: Vector, anchor: Vector) -> Motion:
    """It takes the model's axes `own` to `seen` after a spin, and `pivot` to `anchor`."""
    cosine, sine = math.cos(spin), math.sin(spin)
    x = plus(scaled(seen[0], cosine), seen[1], sine)
    y = plus(scaled(seen[1], cosine), seen[0], -sine)
    first = unrotated(own, (x[0], y[0], seen[2][0]))
    second = unrotated(own, (x[1], y[1], seen[2][1]))
    third = unrotated(own, (x[2], y[2], seen[2][2]))
    center = plus(anchor, rotated((first, second, third, anchor), pivot), -1.0)
    return first, second, third, center


@kernel
def _spoke(axes: Motion, middle: Vector, diameter: float, circle: int, spoke: int) -> Vector:
    radius, angle = diameter * RADIUS * (circle + 0.7) / CIRCLES, 2 * math.pi * spoke / SPOKES
    return plus(plus(middle, axes[0], radius * math.cos(angle)), axes[1], radius * math.sin(angle))


@kernel
def templates_of(
    model: Tables, ways: np.ndarray, drawn: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Looking along each way: the depths of its rays, and the middle of what shows."""
    points, diameter = model.points, model.diameter
    depths = np.empty((CIRCLES, SPOKES, len(ways)), np.float32)
    middles, center = np.empty((len(ways), 3)), (0.0, 0.0, 5 * diameter)
    for view in range(len(ways)):
        axes = _axes_along(row(ways, view, 0))
        pose = axes[0], axes[1], axes[2], center
        draw_depth(points, diameter, pose, drawn)
        middle, area = scaled(center, 1e-6), 1e-6
        for index in range(min(len(points), 1200)):
            point = to_camera(pose, row(points, index, 0))
            facing = -dot(rotated(pose, row(points, index, 3)), unit(point))
            if facing > 0 and point[2] - drawn_at(drawn, center, diameter, point) < 0.1 * diameter:
                middle, area = plus(middle, point, facing), area + facing
        middle = scaled(middle, 1 / area)
        put(middles, view, 0, to_model(pose, middle))
        upright = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), center
        for circle in range(CIRCLES):
            for spoke in range(SPOKES):
                ray = _spoke(upright, middle, diameter, circle, spoke)
                depth = drawn_at(drawn, center, diameter, ray)
                depths[circle, spoke, view] = min((depth - middle[2]) / diameter, OUTSIDE)
    return depths, middles


@kernel
def _aligned(model: Tables, pose: Motion, seen: np.ndarray, tolerance: float) -> Motion:
    """After robust ICP from these measured points."""
    points, nearest, sums = model.points, model.nearest, np.zeros((6, 7))
    for slack in (0.08, 0.05, 0.03, 0.01):
        scale, eye = tolerance + slack * model.diameter, to_model(pose, (0.0, 0.0, 0.0))
        for index in range(len(seen)):
            point = row(seen, index, 0)
            local = to_model(pose, point)
            offset, normal = offset_from(points, nearest, model.corner, model.cell, local)
            gap = math.sqrt(dot(offset, offset)) + 1e-9
            weight = 1.0 if dot(normal, plus(eye, local, -1.0)) > 0 else 0.3
            weight /= (1 + (gap / scale) ** 2) ** 2
            way = rotated(pose, scaled(offset, 1 / gap))
            pull(sums, plus(point, pose[3], -1.0), way, gap, weight)
        pose = stepped(pose, sums, model.diameter)
    return pose


@kernel
def from_mask(
    images: Images,
    model: Tables,
    mask: int,
    templates: tuple[np.ndarray, np.ndarray],
    ways: np.ndarray,
    rotations: np.ndarray,
    centers: np.ndarray,
) -> int:
    """Fill in the poses of the templates that are most like a mask. It gives how many."""
    camera, depth, labels, diameter = images.camera, images.depth, images.labels, model.diameter
    seen, count, middle = np.empty((MASK_SAMPLES, 3)), 0, (0.0, 0.0, 0.0)
    distance = images.samples[mask, 0, 2]
    for index in range(MASK_SAMPLES):
        u, v = images.samples[mask, index, 0], images.samples[mask, index, 1]
        measured = np.float64(depth[pixel(camera, u, v)])
        is_own = measured > 0 and abs(measured - distance) < 0.6 * diameter
        point = lifted(camera, u, v, measured if is_own else distance)
        middle = plus(middle, point, 1 / MASK_SAMPLES)
        if is_own:
            put(seen, count, 0, point)
            count += 1
    if count < MASK_SAMPLES / 4:
        return 0

    axes, (depths, middles) = _axes_along(unit(middle)), templates
    costs, area = np.zeros((SPOKES, len(ways)), np.float32), np.float32(1e-3)
    for circle in range(CIRCLES):
        weight = np.float32(circle + 2)
        for spoke in range(SPOKES):
            u, v = projected(camera, _spoke(axes, middle, diameter, circle, spoke))
            measured = np.float64(depth[pixel(camera, u, v)])
            along = dot(plus(lifted(camera, u, v, measured), middle, -1.0), axes[2]) / diameter
            # What it costs that a template has nothing there, and at most that it has something.
            if labels[pixel(camera, u, v)] == mask:
                area += weight
                empty, most = weight, weight * np.float32(0.6 if measured else 0)
            else:
                is_in_front = measured > 0 and along < -0.15
                empty, most = np.float32(0), weight * np.float32(0.3 if is_in_front else 1)
                along = UNKNOWN
            own, steep = np.float32(along), np.float32(5) * weight
            for spin in range(SPOKES):
                theirs, totals = depths[circle, (spoke - spin) % SPOKES], costs[spin]
                for view in range(len(totals)):
                    cost = min(abs(theirs[view] - own) * steep, most)
                    totals[view] += empty if theirs[view] > 1 else cost

    tolerance = tolerance_at(images.noise, middle[2], diameter)
    for number in range(len(centers)):
        spin, view = divmod(int(costs.argmin()), len(ways))
        if costs[spin, view] > 0.9 * area:
            return number
        for near in range(-1, 2):
            costs[(spin + near) % SPOKES, view] = EMPTY**2
        own_axes, angle = _axes_along(row(ways, view, 0)), 2 * math.pi * spin / SPOKES
        pose = _laid(own_axes, axes, angle, row(middles, view, 0), middle)
        store(rotations, centers, number, _aligned(model, pose, seen[:count], tolerance))
    return len(centers)


@kernel
def _anchor(images: Images, u: float, v: float, diameter: float) -> tuple[Vector, Vector]:
    """The smoothed point and normal at a pixel. Inverse depth is linear on a plane."""
    camera, depth, sums = images.camera, images.depth, np.zeros((3, 4))
    distance = np.float64(depth[pixel(camera, u, v)])
    radius = max(SMOOTHING * diameter * camera[0] / distance, 3.0)
    for index in range(32):
        out, angle = radius * math.sqrt(index / 32), GOLDEN_ANGLE * index
        terms = out * math.cos(angle), out * math.sin(angle), 1.0
        measured = depth[pixel(camera, u + terms[0], v + terms[1])]
        if measured > 0 and abs(measured - distance) < (0.02 + 0.15 * out / radius) * diameter:
            for i in range(3):
                put(sums, i, 0, plus(row(sums, i, 0), terms, terms[i]))
                sums[i, 3] += terms[i] / measured
    sums[0, 0], sums[1, 1] = sums[0, 0] + 1, sums[1, 1] + 1
    solve(sums)
    a, b, c = sums[0, 3], sums[1, 3], sums[2, 3]
    plane = a * camera[0], b * camera[0], c - a * (u - camera[1]) - b * (v - camera[2])
    return lifted(camera, u, v, 1 / c), scaled(unit(plane), -1.0)


@kernel
def _count(votes: np.ndarray, shells: np.ndarray, local: Vector, side: float, flip: int) -> None:
    """Add a point's bits, or with a `flip` of all ones their opposites. Each count is a byte."""
    ring = int(math.hypot(local[0], local[1]) / side)
    level = math.floor(local[2] / side) + LEVELS_BELOW
    if 0 <= ring < RINGS and 0 <= level < LEVELS:
        spin = round(math.atan2(local[1], local[0]) * SPINS / (2 * math.pi)) % SPINS
        bits, spun = shells[ring, level], votes[8]
        for word in range(SPINS * WORDS):
            later = word + spin * WORDS
            spun[word] = bits[later - SPINS * WORDS * (later >= SPINS * WORDS)] ^ flip
        for bit in range(8):
            totals = votes[bit]
            for word in range(len(totals)):
                totals[word] += (spun[word] >> bit) & 0x0101010101010101


@kernel
def from_votes(
    images: Images,
    model: Tables,
    shells: np.ndarray,
    pivots: np.ndarray,
    is_open: np.ndarray,
    anchors: np.ndarray,
    rotations: np.ndarray,
    centers: np.ndarray,
) -> None:
    """Fill in equally many poses for each anchor, a flat index. Only open pixels are voters."""
    camera, depth, clear, labels = images.camera, images.depth, images.clear, images.labels
    diameter, each = model.diameter, len(centers) // len(anchors)
    votes, seen = np.empty((9, SPINS * WORDS), np.int64), np.empty((VOTERS, 3))
    counts = votes.view(np.uint8)
    for number in range(len(anchors)):
        down, across = divmod(anchors[number], camera[3])
        anchor, normal = _anchor(images, float(across), float(down), diameter)
        axes, tolerance = _axes_along(normal), tolerance_at(images.noise, anchor[2], diameter)
        # Masks may be wrong, so only every other anchor heeds its own.
        mask, count = labels[down, across] * (number % 2), 0
        votes.fill(0)
        for index in range(VOTERS):
            out = RINGS * CELL * diameter * ((index + 1) / VOTERS) ** 0.7 * camera[0] / anchor[2]
            u = across + out * math.cos(GOLDEN_ANGLE * index)
            v = down + out * math.sin(GOLDEN_ANGLE * index)
            at = pixel(camera, u, v)
            if depth[at] <= 0:
                continue
            point, ray = lifted(camera, u, v, depth[at]), lifted(camera, u, v, 1.0)
            is_own = is_open[at] and (not mask or labels[at] == mask)
            local = rotated(axes, plus(point, anchor, -1.0))
            if is_own and dot(local, local) < (0.65 * diameter) ** 2:
                _count(votes, shells, local, CELL * diameter, 0)
                put(seen, count, 0, point)
                count += 1
            # Empty space, as near as may be to where the anchor's own face would go on.
            level = dot(anchor, normal) / min(dot(ray, normal), -0.2)
            free = min(level, clear[at] - tolerance - 0.07 * diameter if is_own else depth[at])
            if not is_own or free == level:
                local = rotated(axes, plus(scaled(ray, free), anchor, -1.0))
                _count(votes, shells, local, CELL * diameter, -1)
        for rank in range(each):
            most = np.uint8(0)
            for bit in range(8):
                line = counts[bit]
                for place in range(len(line)):
                    most = max(most, line[place])
            spin = pivot = 0
            for place in range(SPINS * PIVOTS):
                byte, bit = divmod((place + 977 * number) % (SPINS * PIVOTS), 8)
                if counts[7 - bit, byte] == most:
                    spin, pivot = divmod(8 * byte + bit, PIVOTS)
                    break
            for other in range(SPINS):
                counts[7 - pivot % 8, other * PIVOTS // 8 + pivot // 8] = 0
            own, angle = _axes_along(row(pivots, pivot, 0)), -2 * math.pi * spin / SPINS
            pose = _laid(own, axes, angle, row(model.points, pivot, 0), anchor)
            pose = _aligned(model, pose, seen[: min(count, 48)], tolerance)
            store(rotations, centers, number * each + rank, pose)


@kernel
def rough_scores(
    images: Images, model: Tables, is_open: np.ndarray, rotations: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """A glance at a few points, which only decides what is worth refining. Over 1 is promising."""
    camera, depth, clear, labels = images.camera, images.depth, images.clear, images.labels
    points, nearest, diameter = model.points, model.nearest, model.diameter
    scores, shown = np.empty(len(centers)), np.empty(ROUGH_POINTS, np.int64)
    weights, rim = np.empty(ROUGH_POINTS), np.empty((12, 3))
    for number in range(len(centers)):
        pose = motion_at(rotations, centers, number)
        tolerance = tolerance_at(images.noise, pose[3][2], diameter) + 0.01 * diameter
        eye, count = to_model(pose, (0.0, 0.0, 0.0)), 0
        area = confirmed = seen_through = 1e-6
        rim.fill(-1e9)
        for index in range(ROUGH_POINTS):
            own = row(points, index, 0)
            facing = dot(unit(plus(eye, own, -1.0)), row(points, index, 3))
            if facing < 0.05:
                continue
            point = to_camera(pose, own)
            u, v = projected(camera, point)
            at, slant = pixel(camera, u, v), max(facing, 0.3) / tolerance
            weight = facing * within((depth[at] - point[2]) * slant) * is_open[at]
            area, confirmed = area + facing * (1 if depth[at] else 0.5), confirmed + weight
            seen_through += facing * ((clear[at] - point[2]) * slant > 1.5)
            shown[count], weights[count] = index, weight
            count += 1
            for way in range(12):
                reach = u * _COSINES[way] + v * _SINES[way]
                if reach > rim[way, 2]:
                    put(rim, way, 0, (u, v, reach))
        scores[number] = (confirmed - 2 * seen_through) / area
        if scores[number] < 0.2 or not pose[3][2] > 0:
            scores[number] = 0
            continue

        # It should end where the thing does, and be all of its mask.
        mask, out = own_mask(images, model, pose, shown[:count]), 0.09 * diameter
        for way in range(12):
            x = rim[way, 0] + out * camera[0] / pose[3][2] * _COSINES[way]
            y = rim[way, 1] + out * camera[0] / pose[3][2] * _SINES[way]
            at = pixel(camera, x, y)
            local = to_model(pose, lifted(camera, x, y, depth[at]))
            offset = offset_from(points, nearest, model.corner, model.cell, local)[0]
            is_apart = not is_open[at] or dot(offset, offset) > (1.6 * out) ** 2
            scores[number] += (is_apart or (mask > 0 and labels[at] != mask)) / 24
        for index in range(24 * (mask > 0)):
            u, v = images.samples[mask, 2 * index, 0], images.samples[mask, 2 * index, 1]
            local = to_model(pose, lifted(camera, u, v, depth[pixel(camera, u, v)]))
            offset = offset_from(points, nearest, model.corner, model.cell, local)[0]
            scores[number] += within(math.sqrt(dot(offset, offset)) / tolerance) / 48
        pattern, _, misprint, tint, _ = color_features(images, model, pose, shown[:count], weights)
        if not math.isnan(pattern):
            scores[number] += 0.5 * pattern - 0.15 * misprint
        if tint > 0.12:
            scores[number] -= 1.5 * (tint - 0.12)
    return scores


@kernel
def distinct(
    model: Tables, rotations: np.ndarray, centers: np.ndarray, order: np.ndarray, most: int
) -> np.ndarray:
    """In this order, the poses that put the shape somewhere new; `most` for each place."""
    points, nearest, diameter = model.points, model.nearest, model.diameter
    kept, count = np.empty(len(order), np.int64), 0
    for number in order:
        pose, neighbours = motion_at(rotations, centers, number), 0
        for earlier in kept[:count]:
            other = motion_at(rotations, centers, earlier)
            apart = plus(pose[3], other[3], -1.0)
            if dot(apart, apart) < (0.15 * diameter) ** 2:
                gaps = 0.0
                for index in range(24):
                    local = to_model(other, to_camera(pose, row(points, index, 0)))
                    offset = offset_from(points, nearest, model.corner, model.cell, local)[0]
                    gaps += dot(offset, offset) / 24
                neighbours += most if gaps < (0.025 * diameter) ** 2 else 1
        if neighbours < most:
            kept[count] = number
            count += 1
    return kept[:count]

"""Refine poses against depth, the edges in the picture and a model's colours, all at once."""

from __future__ import annotations

import math

import numpy as np

from triathlon_ros.pose.drawing import MAX_EDGES, Drawing, draw, drawn_at
from triathlon_ros.pose.kernels import (
    Camera,
    Images,
    Motion,
    Tables,
    Vector,
    dot,
    is_in_view,
    kernel,
    lifted,
    motion_at,
    pixel,
    plus,
    projected,
    pull,
    rotated,
    row,
    shade_at,
    stepped,
    store,
    to_camera,
    tolerance_at,
    unit,
)

POINTS = 500
# An edge is sought so many strides to each side. A stride is a share of the diameter, or a pixel.
REACH, STRIDE = 6, 0.01
CONTRAST = 0.25  # the step in `shade_at` that is half an edge
# Against depth: the weights of the outline, of an inner edge within that, and of colours.
OUTLINE, INNER, COLORS = 2.0, 0.3, 0.5


@kernel
def stride_at(camera: Camera, distance: float, diameter: float) -> float:
    """Pixels."""
    return max(STRIDE * diameter * camera[0] / distance, 1.0)


@kernel
def color_edges(
    color: np.ndarray, camera: Camera, u: float, v: float, du: float, dv: float, found: np.ndarray
) -> None:
    """From 0 to 1, at each stride along a line whose middle is the pixel (u, v)."""
    before = shade_at(color, pixel(camera, u - (REACH + 1) * du, v - (REACH + 1) * dv))
    here = shade_at(color, pixel(camera, u - REACH * du, v - REACH * dv))
    for k in range(2 * REACH + 1):
        after = shade_at(color, pixel(camera, u + (k + 1 - REACH) * du, v + (k + 1 - REACH) * dv))
        step = plus(after, before, -1.0)
        # A shadow changes only brightness, so a change of tint counts for more.
        size = math.sqrt(max(3 * dot(step, step) - 0.85 * (step[0] + step[1] + step[2]) ** 2, 0.0))
        found[k], before, here = size / (size + CONTRAST), here, after


@kernel
def own_mask(images: Images, model: Tables, pose: Motion, shown: np.ndarray) -> int:
    """The number of the instance mask that most of these points fall on, or 0."""
    counts, labels, points = np.zeros(len(images.samples), np.int64), images.labels, model.points
    for index in shown:
        u, v = projected(images.camera, to_camera(pose, row(points, index, 0)))
        counts[labels[pixel(images.camera, u, v)]] += 1
    best = 0
    counts[0] = len(shown) // 5
    for number in range(len(counts)):
        if counts[number] > counts[best]:
            best = number
    return best


@kernel
def match_edges(
    images: Images,
    diameter: float,
    pose: Motion,
    drawing: Drawing,
    count: int,
    mask: int,
    slack: float,
    matches: np.ndarray,
) -> None:
    """For each drawn edge, the pixel along its normal where the frame has one, and a weight."""
    camera, depth, labels, color = images.camera, images.depth, images.labels, images.color
    edges, drawn = drawing.edges, drawing.depth
    stride = slack * stride_at(camera, pose[3][2], diameter)
    tolerance = tolerance_at(images.noise, pose[3][2], diameter)
    strengths, inside = np.zeros(2 * REACH + 1), np.zeros(2 * REACH + 5)
    for index in range(count):
        point, is_outline = to_camera(pose, row(edges, index, 0)), edges[index, 5] > 0
        u, v = projected(camera, point)
        du, dv = stride * edges[index, 3], stride * edges[index, 4]
        front = min(drawn_at(drawn, pose[3], diameter, point), point[2])
        matches[index, 2] = 0
        measured = depth[pixel(camera, u - 2 * du, v - 2 * dv)]
        is_hidden = 0 < measured < front - (1 + slack) * tolerance - 0.04 * diameter
        if is_hidden or not is_in_view(camera, u + 3 * du, v + 3 * dv):
            continue
        strengths.fill(0)
        if images.channels:
            color_edges(color, camera, u, v, du, dv, strengths)
        if is_outline:
            # Where the thing ends, depth falls away, and its mask ends too.
            for k in range(2 * REACH + 5):
                at = pixel(camera, u + (k - REACH - 2) * du, v + (k - REACH - 2) * dv)
                behind = (depth[at] - point[2]) / (2 * tolerance + 0.03 * diameter)
                nearness = 1 - min(max(behind - 0.3, 0.0), 1.0) if depth[at] > 0 else 0.5
                inside[k] = 0.5 * nearness + 0.5 * (mask > 0 and labels[at] == mask)
            for k in range(2 * REACH + 1):
                step = inside[k] + 2 * inside[k + 1] - 2 * inside[k + 3] - inside[k + 4]
                strengths[k] += max(step, 0.0) / 3
        best, most, mean = 0, 0.0, 0.0
        for k in range(2 * REACH + 1):
            mean += strengths[k] / (2 * REACH + 1)
            likely = strengths[k] / (1 + ((k - REACH) / REACH) ** 2)
            if likely > most:
                best, most = k, likely
        shift = float(best - REACH)
        if 0 < best < 2 * REACH:
            before, after = strengths[best - 1], strengths[best + 1]
            bend = max(2 * strengths[best] - before - after, 1e-3)
            shift += min(max((after - before) / (2 * bend), -0.5), 0.5)
        matches[index, 0], matches[index, 1] = u + shift * du, v + shift * dv
        matches[index, 2] = min(2 * max(most - mean, 0.0), 1.0) * (1 if is_outline else INNER)


@kernel
def _pull_colors(
    images: Images, model: Tables, pose: Motion, shown: np.ndarray, slack: float, sums: np.ndarray
) -> None:
    """Shape can't see a can spin, so its texture must. Each is compared with its own mean."""
    camera, color, points, shades = images.camera, images.color, model.points, model.shades
    stride = 2 * slack * stride_at(camera, pose[3][2], model.diameter)
    own_mean, seen_mean, power = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 0.0
    for index in shown:
        u, v = projected(camera, to_camera(pose, row(points, index, 0)))
        own: Vector = row(shades, index, 0)
        own_mean, power = plus(own_mean, own, 1 / len(shown)), power + dot(own, own) / len(shown)
        seen_mean = plus(seen_mean, shade_at(color, pixel(camera, u, v)), 1 / len(shown))
    power = power - dot(own_mean, own_mean)
    if power < 0.05:
        return
    for index in shown:
        point = to_camera(pose, row(points, index, 0))
        u, v = projected(camera, point)
        seen = plus(shade_at(color, pixel(camera, u, v)), seen_mean, -1.0)
        error = plus(plus(row(shades, index, 0), own_mean, -1.0), seen, -1.0)
        left, right = pixel(camera, u - stride, v), pixel(camera, u + stride, v)
        above, below = pixel(camera, u, v - stride), pixel(camera, u, v + stride)
        across = plus(shade_at(color, right), shade_at(color, left), -1.0)
        down = plus(shade_at(color, below), shade_at(color, above), -1.0)
        weight = COLORS / len(shown) / (power + dot(error, error))
        lever, metres = plus(point, pose[3], -1.0), 2 * stride * point[2] / camera[0]
        for k in range(3):
            away = -(across[k] * point[0] + down[k] * point[1]) / point[2]
            pull(sums, lever, (across[k], down[k], away), error[k] * metres, weight)


@kernel
def refine(
    images: Images,
    model: Tables,
    rotations: np.ndarray,
    centers: np.ndarray,
    slacks: np.ndarray,
    drawing: Drawing,
) -> None:
    """In place. Each slack is a round, which reaches so many times as far as the last one must."""
    camera, depth, points, edges = images.camera, images.depth, model.points, drawing.edges
    diameter, sums, matches = model.diameter, np.zeros((6, 7)), np.zeros((MAX_EDGES, 3))
    for number in range(len(centers)):
        pose = motion_at(rotations, centers, number)
        for slack in slacks:
            point_count, edge_count = draw(model, pose, POINTS, drawing)
            shown = drawing.points[:point_count]
            mask = own_mask(images, model, pose, shown)
            match_edges(images, diameter, pose, drawing, edge_count, mask, slack, matches)
            tolerance = slack * tolerance_at(images.noise, pose[3][2], diameter)
            stride = slack * stride_at(camera, pose[3][2], diameter)
            for step in range(2):
                for index in shown:
                    point = to_camera(pose, row(points, index, 0))
                    u, v = projected(camera, point)
                    measured = depth[pixel(camera, u, v)]
                    if measured > 0:
                        normal = rotated(pose, row(points, index, 3))
                        facing, ahead = -dot(normal, unit(point)), measured / point[2] - 1
                        off = ahead * point[2] * max(facing, 0.4) / (1.5 * tolerance)
                        weight = max(facing, 0.0) / (1 + off * off) ** 2 / (0.7 * point_count)
                        lever = plus(point, pose[3], -1.0)
                        pull(sums, lever, normal, ahead * dot(point, normal), weight)
                for index in range(edge_count):
                    if matches[index, 2] > 0:
                        point = to_camera(pose, row(edges, index, 0))
                        ray = lifted(camera, matches[index, 0], matches[index, 1], 1.0)
                        nx, ny = edges[index, 3], edges[index, 4]
                        normal = nx, ny, -nx * ray[0] - ny * ray[1]
                        gap = -dot(normal, point)
                        off = gap * camera[0] / point[2] / ((4 - 2 * step) * stride)
                        weight = OUTLINE * matches[index, 2] / (1 + off * off) / 100
                        pull(sums, plus(point, pose[3], -1.0), normal, gap, weight)
                if len(model.shades) and images.channels == 3 and point_count:
                    _pull_colors(images, model, pose, shown, slack, sums)
                pose = stepped(pose, sums, diameter)
        if pose[3][2] > 0:
            store(rotations, centers, number, pose)

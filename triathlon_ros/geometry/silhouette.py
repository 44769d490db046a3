"""All of a thing's pixels: depth gives the solid ones, and colour the flat and the dark."""

from __future__ import annotations

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.geometry.claim import Claim
from triathlon_ros.geometry.cloud import SQUARE, Cloud, Window, within
from triathlon_ros.geometry.contrast import is_unlike
from triathlon_ros.geometry.layout import Layout

# Cloud pixels around a box: where the thing may still be, and where its surroundings are sampled.
SLACK, SURROUNDINGS = 1, 5
MAX_PATTERNED = 0.3


def silhouette(
    layout: Layout, claim: Claim, around: Window, solid: np.ndarray, is_low: bool
) -> np.ndarray:
    """A mask over the claim's window. It is never empty."""
    relief = layout.relief
    is_hole = layout.cloud.depth[claim.window] == 0
    is_open = is_hole | relief.is_bare[claim.window]
    if _fills(solid, 0.85 if is_low else 0.6):
        # Depth frays at the edges, where colour is sharp.
        is_near = cv2.dilate(solid.view(np.uint8), SQUARE, iterations=2).view(bool)
        is_open = is_hole | (is_near & (layout.pieces[claim.window] == 0))
    mask = solid | (is_open & _differs(layout, claim, around))
    if not _fills(mask) or np.average(is_hole, weights=claim.central) > 0.45:
        mask = mask | is_hole  # Glass has the colour of what is behind it.
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, SQUARE)
    count, parts = cv2.connectedComponents(closed)
    claims = np.bincount(parts.ravel(), claim.central.ravel(), count)
    claims[0] = 0
    mask = (claims > 0.15 * claims.max())[parts] | solid
    return mask if _fills(mask, 0.3) else claim.central > np.exp(-2.0)


def polygon(
    mask: np.ndarray, window: Window, cloud: Cloud, box: Box
) -> tuple[tuple[int, int], ...]:
    """Around a mask, in the frame's pixels and inside the box."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = max(contours, key=len)
    if 3 * sum(map(len, contours)) > 4 * len(corners):
        corners = cv2.convexHull(np.vstack(contours))
    corners = cv2.approxPolyDP(corners, 0.6, closed=True)[:, 0]
    box = box.clipped(*cloud.frame_size)
    low, high = (box.x, box.y), (box.x + box.width - 1, box.y + box.height - 1)
    if len(corners) < 3:
        pixels = np.array([low, (high[0], low[1]), high, (low[0], high[1])])
    else:
        start = window[1].start + 0.5, window[0].start + 0.5
        pixels = ((corners + start) / cloud.scale).clip(low, high)
    return tuple(map(tuple, pixels.astype(int).tolist()))


def _differs(layout: Layout, claim: Claim, around: Window) -> np.ndarray:
    """The pixels whose colour is neither the support's nor that of a shadow on it."""
    inner = within(claim.window, around)
    is_bare = layout.relief.is_bare[around].copy()
    is_bare[inner] = False
    shades = layout.cloud.shades[:, around[0], around[1]]
    samples = np.sort(shades[:, is_bare][:, ::3], axis=1)
    if samples.shape[1] < 3:
        return np.ones(claim.central.shape, bool)
    differs = is_unlike(shades, samples[:, samples.shape[1] // 2, None, None])
    # On a patterned support, colour tells nothing.
    is_patterned = differs[is_bare].mean() > MAX_PATTERNED
    return (
        layout.cloud.depth[claim.window] == 0
        if is_patterned and claim.pixels.any()
        else differs[inner]
    )


def _fills(mask: np.ndarray, share: float = 0.6) -> bool:
    """Whether the box around it is this share of the window, less the slack."""
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    rows, columns = (max(side - 2 * SLACK, 1) for side in mask.shape)
    return width * height >= share * rows * columns

"""The backbone's opinion on poses that fit alike: which of them looks most like the picture."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from triathlon_ros.geometry.poses import Poses
from triathlon_ros.geometry.surface import Surface, length
from triathlon_ros.geometry.view import View

SIDE = 64
# From pictures of SIDE x SIDE x 3, in 0..1, to a row of features for each.
Eye = Callable[[Sequence[np.ndarray]], np.ndarray]


def likeness(poses: Poses, surface: Surface, view: View, eye: Eye) -> np.ndarray:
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

"""What the size of a box and its mean colour say of a surface, before any search."""

from __future__ import annotations

import numpy as np

from triathlon_ros.geometry.surface import Surface
from triathlon_ros.geometry.view import View

# A box's longer side, in diameters. A pen may be seen end on, and a box may be loose.
BOX_SIZES = (0.2, 3.0)
# What counts as one step off: in the logarithms of a box's sides, and in `shades_of`.
STEPS = np.array([0.15, 0.15, 0.15, 0.05, 0.05])[:, None]


def suits_box(surface: Surface, view: View) -> bool:
    least, most = (2 * view.reach.max() * depth / surface.diameter for depth in view.depths[::2])
    return bool(most >= BOX_SIZES[0] and least <= BOX_SIZES[1])


def strangeness(surface: Surface, view: View) -> float:
    """Steps from the nearest of the ways that the surface can look."""
    sides = np.log(2 * view.reach * (view.depths[1] + 0.15 * surface.diameter))
    seen = np.append(sides, view.shades.mean(axis=1))[:, None]
    steps = np.abs(seen[: len(surface.aspects)] - surface.aspects) / STEPS[: len(surface.aspects)]
    # A bare one is taken to be a step off in each shade.
    return float(steps.sum(axis=0).min()) + len(STEPS) - len(steps)

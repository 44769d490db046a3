"""What a task keeps of a mesh."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Surface:
    """In the mesh's own frame, in metres. Any first few of the points are evenly spread too."""

    points: np.ndarray
    normals: np.ndarray  # outwards
    diameter: float

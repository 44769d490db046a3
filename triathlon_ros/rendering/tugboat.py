"""The project's own object, a toy tugboat: python -m triathlon_ros.rendering.tugboat FILE

In millimetres. x points to the bow, and z up. No two sides look alike.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

import trimesh
from trimesh import creation, transformations

RED, WHITE, WOOD = (196, 48, 43), (236, 233, 224), (201, 160, 103)
GLASS, YELLOW, BLACK = (38, 74, 120), (240, 186, 38), (40, 40, 44)
GREEN, ORANGE = (36, 150, 84), (245, 120, 30)
DECK_OUTLINE = ((-90, 30), (-70, 42), (30, 44), (70, 30), (100, 0))


def painted(
    shape: trimesh.Trimesh, color: Sequence[int], middle: Sequence[float] = (0, 0, 0)
) -> trimesh.Trimesh:
    shape.visual.face_colors = color
    return shape.apply_translation(middle)


def block(sides: Sequence[float], color: Sequence[int], middle: Sequence[float]) -> trimesh.Trimesh:
    return painted(creation.box(sides), color, middle)


def tugboat() -> trimesh.Trimesh:
    def hull(*levels: tuple[float, float]) -> trimesh.Trimesh:
        corners = [
            (scale * x, scale * y * side, z)
            for z, scale in levels
            for x, y in DECK_OUTLINE
            for side in (-1, 1)
        ]
        return trimesh.convex.convex_hull(corners)

    upright = transformations.rotation_matrix(1.5708, (1, 0, 0))
    parts = [
        painted(hull((0, 0.7), (36, 1)), RED),
        painted(hull((36, 0.92), (38, 0.92)), WOOD),
        block((84, 52, 26), WHITE, (0, 0, 51)),
        block((40, 44, 28), WHITE, (20, 0, 78)),
        block((30, 46, 12), GLASS, (26, 0, 81)),
        block((48, 52, 4), RED, (20, 0, 94)),
        block((26, 24, 16), GREEN, (-64, -14, 46)),
        painted(creation.cylinder(11, 44), YELLOW, (-24, 8, 86)),
        painted(creation.cylinder(12, 10), BLACK, (-24, 8, 110)),
        painted(creation.cylinder(5, 14), BLACK, (70, 0, 45)),
        painted(creation.torus(9, 3.5, transform=upright), ORANGE, (4, 29, 52)),
    ]
    return trimesh.util.concatenate(parts)


if __name__ == '__main__':
    tugboat().export(sys.argv[1])

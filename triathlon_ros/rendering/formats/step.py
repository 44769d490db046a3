"""STEP, which Open CASCADE turns into triangles."""

from __future__ import annotations

from collections.abc import Iterator

import trimesh

from triathlon_ros.errors import BadData
from triathlon_ros.rendering.formats import gltf
from triathlon_ros.rendering.formats.source import Source

# How far the triangles may be from a curved surface: in millimetres, and in radians.
LINEAR, ANGULAR = 0.05, 0.25


def read(source: Source) -> Iterator[trimesh.Trimesh]:
    import cascadio

    data = source.path.read_bytes()
    if b'END-ISO-10303-21' not in data:
        raise source.cut_short('it does not end in "END-ISO-10303-21"')
    # Threads would change the order of the faces from one reading to the next.
    glb = cascadio.load(data, tol_linear=LINEAR, tol_angular=ANGULAR, use_parallel=False)
    if not glb:
        raise BadData(f'{source.path} is damaged, or holds no surface; export it again')
    # Whatever the file's unit, the GLB is in metres, with the file's own axes.
    source.unit = 0.001
    return (part.apply_scale(1000) for part in gltf.parts_in(glb, source))

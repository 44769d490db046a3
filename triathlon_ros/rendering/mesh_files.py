"""Read a mesh file whole: trimesh passes over a missing texture, or a missing end, in silence."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import trimesh

from triathlon_ros.errors import BadData
from triathlon_ros.rendering.formats import collada, gltf, plain, step, three_mf
from triathlon_ros.rendering.formats.source import MAX_BYTES, MAX_FACES, MAX_PARTS, Source
from triathlon_ros.rendering.paint import Paint, paint_of, painted

# Each gives the file's parts, where the file puts them.
READERS: dict[str, Callable[[Source], Iterable[trimesh.Trimesh]]] = {
    '.ply': plain.read_ply,
    '.obj': plain.read_obj,
    '.stl': plain.read_stl,
    '.glb': gltf.read,
    '.gltf': gltf.read,
    '.dae': collada.read,
    '.3mf': three_mf.read,
    '.step': step.read,
    '.stp': step.read,
}
MAX_COLLAPSED = 0.002


def read_shape(path: Path) -> tuple[trimesh.Trimesh, Source]:
    """With its parts where the file puts them; and the unit and other files that it names."""
    source = Source(path)
    if path.stat().st_size > MAX_BYTES:
        raise source.too_large(f'{MAX_BYTES >> 20} MB')
    try:
        shape = _joined(READERS[path.suffix.lower()](source), source)
    except BadData:
        raise
    except Exception as error:  # Each parser fails in its own way.
        unknown = f"{path} can't be read as a mesh, and may be damaged or cut short: {error}"
        raise BadData(source.fault or unknown) from None
    if not np.isfinite(shape.vertices).all():
        raise BadData(f'{path} is damaged: it has a vertex that is no number; export it again')
    if not shape.area > 0:
        raise BadData(f'{path} has no faces; it may be cut short, or a point cloud')
    if source.fault:
        raise BadData(source.fault)
    if (collapsed := _collapsed_faces(shape)) > max(MAX_COLLAPSED * len(shape.faces), 1):
        raise BadData(f'{path} is damaged: {collapsed} faces lie in one point; copy it again')
    # A stray face without area would stretch the bounds.
    shape.update_faces(shape.area_faces > 0)
    shape.remove_unreferenced_vertices()
    return shape.process(), source


def _joined(found: Iterable[trimesh.Trimesh], source: Source) -> trimesh.Trimesh:
    parts, count = [], 0
    for part in found:
        parts.append(part)
        count += len(part.faces)
        if len(parts) > MAX_PARTS or count > MAX_FACES:
            raise source.too_large(f'{MAX_PARTS:,} parts and {MAX_FACES:,} faces')
    if not (parts := [each for each in parts if len(each.faces)]):
        return trimesh.Trimesh()
    if len(parts) == 1:
        return painted(parts[0], paint_of(parts[0]))
    geometry = trimesh.util.append_faces([p.vertices for p in parts], [p.faces for p in parts])
    paint = Paint.joined([paint_of(each) for each in parts])
    return painted(trimesh.Trimesh(*geometry, process=False), paint)


def _collapsed_faces(shape: trimesh.Trimesh) -> int:
    """In any one point. That is what a stretch of zeros makes of a binary file."""
    corners = shape.triangles
    points = corners[(corners == corners[:, :1]).all(axis=(1, 2)), 0]
    return int(np.unique(points, axis=0, return_counts=True)[1].max(initial=0))

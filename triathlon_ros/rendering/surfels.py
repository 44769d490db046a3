"""A point cloud as a mesh: two small triangles over the neighbours of each point."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import cKDTree

from triathlon_ros.errors import BadData

MIN_POINTS, MAX_POINTS = 500, 60_000  # Of more, only so many are taken.
NEIGHBOURS = 12
STRAY = 4.0  # times the usual distance to its neighbours: a point that far from them is noise


def surfels_of(cloud: trimesh.PointCloud, path: Path) -> trimesh.Trimesh:
    """The faces wind either way, as an exported mesh's may."""
    points = np.asarray(cloud.vertices)
    kept = np.unique(points, axis=0, return_index=True)[1]
    kept = kept[np.isfinite(points[kept]).all(axis=1)]
    if len(kept) < MIN_POINTS:
        raise BadData(f'{path} has no faces, and {len(kept)} points; a cloud needs {MIN_POINTS}')
    kept = np.random.default_rng(0).permutation(kept)[:MAX_POINTS]
    distances, near = cKDTree(points := points[kept]).query(points, NEIGHBOURS)
    around = points[near] - points[near].mean(axis=1, keepdims=True)
    axes = np.linalg.eigh(np.einsum('nki,nkj->nij', around, around))[1][..., 1:]
    angles, radii = np.pi * np.arange(6) / 3, distances[:, -1]
    # The corners are points of the cloud, so that no face reaches past an edge.
    furthest = (around @ axes @ [np.cos(angles), np.sin(angles)]).argmax(axis=1)
    corners = np.take_along_axis(near, furthest, axis=1)[radii < STRAY * np.median(radii)]
    used, faces = np.unique([corners[:, ::2], corners[:, 1::2]], return_inverse=True)
    colors = cloud.colors[kept[used]] if len(cloud.colors) else None
    return trimesh.Trimesh(points[used], faces.reshape(-1, 3), vertex_colors=colors, process=False)

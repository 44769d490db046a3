"""A mesh with its colours. Only casting rays at it needs Embree."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import trimesh
from numpy.random import Generator

from triathlon_ros.rendering.paint import paint_of


@dataclass(frozen=True, eq=False)
class Hits:
    """`is_hit` has an entry for each ray, and the others for each ray that hit."""

    is_hit: np.ndarray
    distances: np.ndarray  # in lengths of the ray's direction
    normals: np.ndarray
    colors: np.ndarray  # 0..1


class Mesh:
    """In metres, around the middle of its bounds. `origin` is where the file's own one lies."""

    def __init__(self, shape: trimesh.Trimesh, unit: float = 1.0) -> None:
        middle = shape.bounds.mean(axis=0)
        self.vertices = np.asarray((shape.vertices - middle) * unit, np.float32)
        self.origin = -middle * unit
        self.extents = shape.extents * unit
        self.radius = float(np.linalg.norm(self.vertices, axis=1).max())
        self._faces, self._normals = np.asarray(shape.faces), np.asarray(shape.face_normals)
        self._paint = paint_of(shape)
        least, most = self._paint.limits()
        # CAD programs export a part that has no colour as some grey or pale tint.
        self.is_painted = most - least > 0.25 * most
        # Of what was read, since an OBJ's colours are in other files.
        parts = self.vertices, self._faces, *self._paint.arrays()
        self.digest = hashlib.sha256(b''.join(part.tobytes() for part in parts)).hexdigest()
        self.nbytes = self._normals.nbytes + sum(part.nbytes for part in parts)

    def sample(self, count: int, rng: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Random points on it, their faces' normals, and their colours in 0..255."""
        first, second, third = self.vertices[self._faces].astype(float).transpose(1, 0, 2)
        areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
        areas = np.cumsum(areas * self._normals.any(axis=1))
        faces = rng.permutation(
            np.searchsorted(areas, (np.arange(count) + 0.5) / count * areas[-1])
        )
        shares = rng.dirichlet((1, 1, 1), count).T
        points = np.einsum('cr,rcv->rv', shares, self.vertices[self._faces[faces]])
        return points, self._normals[faces], self._paint.at(faces, shares)

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        found = self._scene.run(*_rays(origins, directions), output=1)
        is_hit = found['primID'] >= 0
        faces, u, v = (found[name][is_hit] for name in ('primID', 'u', 'v'))
        colors = self._paint.at(faces, np.array([1 - u - v, u, v]))
        # Exported faces wind either way, and the side that is seen is the outside.
        normals = self._normals[faces]
        normals *= -np.sign(np.sum(normals * directions[is_hit], axis=1, keepdims=True))
        return Hits(is_hit, found['tfar'][is_hit], normals, colors / 255)

    def blocks(self, origins: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self._scene.run(*_rays(origins, direction)) >= 0

    @cached_property
    def _scene(self) -> Any:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        scene = EmbreeScene(robust=True)
        TriangleMesh(scene, self.vertices, self._faces.astype(np.int32))
        return scene


def _rays(origins: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
    return [
        np.array(each, np.float32, order='C') for each in np.broadcast_arrays(origins, directions)
    ]

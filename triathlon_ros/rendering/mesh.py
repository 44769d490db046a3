"""A mesh with its colours, and `render`, which ray-casts it into a frame. That needs Embree."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import trimesh
from numpy.random import Generator

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.rendering.paint import paint_of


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
        barycentric = rng.dirichlet((1, 1, 1), count).T
        points = np.einsum('cr,rcv->rv', barycentric, self.vertices[self._faces[faces]])
        return points, self._normals[faces], self._paint.at(faces, barycentric)

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> _Hits:
        found = self._scene.run(*_rays(origins, directions), output=1)
        is_hit = found['primID'] >= 0
        faces, u, v = (found[name][is_hit] for name in ('primID', 'u', 'v'))
        colors = self._paint.at(faces, np.array([1 - u - v, u, v]))
        # Exported faces wind either way, and the side that is seen is the outside.
        normals = self._normals[faces]
        normals *= -np.sign(np.sum(normals * directions[is_hit], axis=1, keepdims=True))
        return _Hits(is_hit, found['tfar'][is_hit], normals, colors / 255)

    def blocks(self, origins: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self._scene.run(*_rays(origins, direction)) >= 0

    @cached_property
    def _scene(self) -> Any:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        scene = EmbreeScene(robust=True)
        TriangleMesh(scene, self.vertices, self._faces.astype(np.int32))
        return scene


@dataclass(frozen=True, eq=False)
class _Hits:
    """`is_hit` has an entry for each ray, and the others for each ray that hit."""

    is_hit: np.ndarray
    distances: np.ndarray  # in lengths of the ray's direction
    normals: np.ndarray
    colors: np.ndarray  # 0..1


@dataclass(frozen=True)
class Light:
    """A lamp's vector is in the camera's frame, and as long as bright. The first casts shadows."""

    lamps: tuple[tuple[float, ...], ...] = ((-0.4, -0.6, -0.4), (0.2, 0.0, -0.2))
    ambient: float = 0.45
    gloss: float = 0.15
    shininess: float = 20.0

    @classmethod
    def random(cls, rng: Generator) -> Light:
        # Mostly from above, and from the camera's side.
        directions = rng.normal((0, -0.6, -0.6), 0.6, (2, 3))
        lamps = _unit(directions) * rng.uniform(0, ((0.8,), (0.4,))) * rng.uniform(0.3, 1.1)
        surface = rng.uniform(0, 0.7) ** 2, 5 * 12 ** rng.random()
        return cls(tuple(map(tuple, lamps.tolist())), rng.uniform(0.3, 0.95), *surface)


@dataclass(frozen=True, eq=False)
class Placement:
    mesh: Mesh
    rotation: np.ndarray  # object to camera
    position: np.ndarray  # of the middle of its bounds

    @property
    def translation(self) -> np.ndarray:
        """Of the mesh's own origin: with `rotation`, it takes its coordinates to the camera's."""
        return self.position + self.rotation @ self.mesh.origin

    def box(self, intrinsics: Intrinsics) -> Box:
        placed = self.rotation @ self.mesh.vertices.T + self.position[:, None]
        points = intrinsics.matrix() @ placed
        pixels = points[:2] / points[2].clip(min=1e-6) + 0.5
        return Box(*pixels.min(axis=1).tolist(), *np.ptp(pixels, axis=1).tolist())


def render(
    background: Frame, placement: Placement, light: Light, paint: np.ndarray | None = None
) -> tuple[Frame, np.ndarray]:
    """The frame with the mesh in it, and the pixels that show it. `paint` replaces its colours."""
    camera, (width, height) = background.intrinsics, background.size
    assert camera is not None
    mesh, rotation, position = placement.mesh, placement.rotation, placement.position
    box = placement.box(camera)
    box = box.resized(box.width + 2, box.height + 2).clipped(width, height)
    rows, columns = np.mgrid[box.y : box.y + box.height, box.x : box.x + box.width].reshape(2, -1)
    rays = np.column_stack(
        [(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, np.ones(len(rows))]
    )
    eye, directions = -position @ rotation, rays @ rotation
    hits = mesh.cast(eye, directions)
    pixels, directions = (rows * width + columns)[hits.is_hit], directions[hits.is_hit]

    points = eye + directions * hits.distances[:, None] + hits.normals * 0.004 * mesh.radius
    lamps = np.array(light.lamps) @ rotation
    lit = (hits.normals @ lamps.T).clip(min=0)
    lit[:, 0] *= ~mesh.blocks(points, lamps[0])
    halfway = _unit(_unit(lamps[0]) - _unit(directions))
    glint = np.sum(hits.normals * halfway, axis=1).clip(min=0) ** light.shininess * (lit[:, 0] > 0)
    shaded = (hits.colors if paint is None else paint) * (light.ambient + lit.sum(axis=1))[:, None]
    shaded += light.gloss * glint[:, None]

    color = background.color.copy()
    depth: np.ndarray = np.zeros((height, width), np.float32)
    if background.depth is not None:
        depth = cv2.resize(background.depth, (width, height), interpolation=cv2.INTER_NEAREST)
    behind = depth.flat[pixels]
    in_front = (behind == 0) | (hits.distances < behind)
    pixels, silhouette = pixels[in_front], np.zeros((height, width), bool)
    color.reshape(-1, 3)[pixels] = 255 * shaded[in_front].clip(0, 1)
    depth.flat[pixels], silhouette.flat[pixels] = hits.distances[in_front], True
    return replace(background, color=color, depth=depth), silhouette


def looking_from(azimuth: float, elevation: float) -> np.ndarray:
    """The rotation from object to camera, for an upright camera and an object whose z is up."""
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    level = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    forward = -np.cos(elevation) * level - (0, 0, np.sin(elevation))
    return np.stack([right, np.cross(forward, right), forward])


def _rays(origins: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
    return [
        np.array(each, np.float32, order='C') for each in np.broadcast_arrays(origins, directions)
    ]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum('...i,...i', vectors, vectors))[..., None].clip(min=1e-12)

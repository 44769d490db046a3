"""Simulated scenes with the object models of their things, to fit and check the pose score on."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import manifold3d
import numpy as np
import trimesh
from manifold3d import Manifold
from numpy.random import Generator, default_rng
from scipy.spatial import cKDTree

from simulation.materials import PAGE, Material, random_material
from simulation.render import Tracer, View, pose_in, render, visible_share
from simulation.scenes import random_camera, random_scene
from simulation.shapes import MACHINED, Part, Shape, cuboid, rod
from triathlon_ros.frames.frame import Intrinsics
from triathlon_ros.pose.sampling import BLUR, surface_of
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.tasks.object_model import ObjectModel

VIEWS, MODELS = 2, 4  # of a scene
PAINT_POINTS = 40_000


@dataclass(frozen=True)
class Thing:
    model: int  # its index, or -1 if it has none
    id: int  # in the view
    rotation: np.ndarray
    origin: np.ndarray
    visible: float


@dataclass(frozen=True)
class Staged:
    kind: str
    models: list[ObjectModel]  # with their true colours
    variants: list[ObjectModel]  # of its machined parts, with a hole or a boss more
    views: list[tuple[View, Intrinsics, list[Thing]]]


def staged(number: int, photos: Sequence[np.ndarray], cache: Path) -> Staged:
    """The number is the seed."""
    if not (file := cache / f'{number}.pickle').exists():
        file.write_bytes(pickle.dumps(_staged(default_rng([33, number]), photos)))
    return pickle.loads(file.read_bytes())


def _staged(rng: Generator, photos: Sequence[np.ndarray]) -> Staged:
    scene = random_scene(rng, (), is_held_out=False)
    bodies = dict.fromkeys(scene.fixed, 0) | {x: i for i, x in enumerate(scene.things, 1)}
    parts = dict.fromkeys(part for body in bodies for part in body.shape.parts)
    materials = {part: random_material(part, photos, rng) for part in parts}
    shapes = [*dict.fromkeys(each.shape for each in reversed(scene.things))][:MODELS]
    tracers = {shape: Tracer(shape.mesh.vertices, shape.mesh.faces) for shape in shapes}
    views = []
    for _ in range(VIEWS):
        camera = random_camera(scene, rng)
        view, things = render(bodies, materials, camera, rng), []
        for number, body in enumerate(scene.things, 1):
            if body.shape in shapes and (mask := view.ids == number).any():
                visible = visible_share(body, tracers[body.shape], camera, mask)
                index = shapes.index(body.shape)
                things.append(Thing(index, number, *pose_in(camera, body), visible))
        views.append((view, camera.intrinsics, things))
    variants = [_variant(each, rng) for each in shapes if each.family in MACHINED][:1]
    return Staged(scene.kind, [_model(shape, materials, rng) for shape in shapes], variants, views)


def _variant(shape: Shape, rng: Generator) -> ObjectModel:
    (part,), side = shape.parts, shape.extent.max()
    solid = Manifold(manifold3d.Mesh(part.vertices.astype('f4'), part.faces.astype('u4')))
    place = trimesh.sample.sample_surface(shape.mesh, 1, seed=int(rng.integers(9999)))[0][0]
    if rng.random() < 0.5:
        solid -= rod(side * rng.uniform(0.1, 0.2), -side, side).translate(0.7 * place)
    else:
        solid += cuboid(side * rng.uniform(0.2, 0.4, 3), place)
    return surface_of(Mesh(Shape('variant', [Part.of(solid, '')], []).mesh))


def _model(shape: Shape, materials: dict[Part, Material], rng: Generator) -> ObjectModel:
    """Its symmetry is that of its shape alone."""
    model, points, colors = surface_of(Mesh(shape.mesh)), [], []
    areas = [np.linalg.norm(part.crosses, axis=1) for part in shape.parts]
    for part, area in zip(shape.parts, areas, strict=True):
        count = round(PAINT_POINTS * area.sum() / sum(map(np.sum, areas)))
        faces = rng.choice(len(area), count, p=area / area.sum())
        shares, material = rng.dirichlet((1, 1, 1), count), materials[part]
        points.append(np.einsum('nc,nci->ni', shares, part.vertices[part.faces[faces]]))
        uv = np.einsum('nc,nci->ni', shares, material.uv[faces])
        x, y = np.rint(np.abs(uv - 2 * np.round(uv / 2)) * (PAGE - 1)).astype(int).T
        colors.append(material.texture[y, x])
    gaps, near = cKDTree(np.vstack(points)).query(model.points, 8)
    weights = gaps <= np.maximum(gaps[:, :1], BLUR * model.diameter)
    mean = np.einsum('pk,pki->pi', weights / weights.sum(1, keepdims=True), np.vstack(colors)[near])
    return replace(model, colors=mean.round().astype(np.uint8))

"""Random shapes of many families, in metres, with z up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path

import numpy as np
import trimesh
from manifold3d import CrossSection, JoinType, Manifold
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix

CORNERS = np.array(list(product((-1, 1), repeat=3)))
SEGMENTS = 28
# Edges are shaded as smooth up to the angle with this cosine.
CREASE = 0.8

# Solids with their finishes, which materials.py knows. Each collides as its convex hull.
Solids = list[tuple[Manifold, str]]


@dataclass(frozen=True, eq=False)
class Part:
    """Triangles of one finish. `uv` and `texture` are a scan's own."""

    vertices: np.ndarray
    faces: np.ndarray
    finish: str
    uv: np.ndarray | None = None
    texture: np.ndarray | None = None

    @classmethod
    def of(cls, solid: Manifold, finish: str) -> Part:
        mesh = solid.to_mesh()
        return cls(np.array(mesh.vert_properties[:, :3]), np.array(mesh.tri_verts, int), finish)

    @cached_property
    def crosses(self) -> np.ndarray:
        """Each face's normal, twice as long as its area."""
        first, second, third = self.vertices[self.faces].astype(float).transpose(1, 0, 2)
        return np.cross(second - first, third - first)

    @cached_property
    def normals(self) -> np.ndarray:
        """At each corner of each face: the mean of the faces there that lie at a small angle."""
        count, flat = self.faces.size, unit(self.crosses)
        owners = np.arange(count) // 3
        touching = csr_matrix((np.ones(count), (self.faces.ravel(), owners)))
        pairs = touching[self.faces.ravel()].tocoo()
        pairs.data = 1.0 * (np.einsum('ij,ij->i', flat[pairs.row // 3], flat[pairs.col]) > CREASE)
        return unit(pairs @ self.crosses).reshape(-1, 3, 3)


@dataclass(frozen=True, eq=False)
class Shape:
    """`hulls` are the points of the convex pieces that it collides as."""

    family: str
    parts: list[Part]
    hulls: list[np.ndarray]

    @classmethod
    def of(cls, family: str, solids: Solids, hulls: Sequence[Manifold] | None = None) -> Shape:
        joined: dict[str, Manifold] = {}
        for solid, finish in solids:
            joined[finish] = joined.get(finish, Manifold()) + solid
        pieces = [solid for solid, _ in solids] if hulls is None else hulls
        points = [Part.of(each.hull(), '').vertices for each in pieces if each.volume() > 1e-10]
        return cls(family, [Part.of(solid, finish) for finish, solid in joined.items()], points)

    @cached_property
    def mesh(self) -> trimesh.Trimesh:
        pieces = [each.vertices for each in self.parts], [each.faces for each in self.parts]
        return trimesh.Trimesh(*trimesh.util.append_faces(*pieces), process=False)

    @cached_property
    def extent(self) -> np.ndarray:
        return np.ptp(self.mesh.vertices.view(np.ndarray), axis=0)

    def centred(self, longest: float | None = None) -> Shape:
        """Around the middle of its bounds, and scaled to have that longest side."""
        middle = self.mesh.bounds.mean(axis=0)
        scale = longest / self.extent.max() if longest else 1
        parts = [replace(each, vertices=(each.vertices - middle) * scale) for each in self.parts]
        return Shape(self.family, parts, [(each - middle) * scale for each in self.hulls])


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-20)


def log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.random())


def cuboid(size: ArrayLike, at: ArrayLike = (0, 0, 0), radius: float = 0) -> Manifold:
    """Centred on `at`, with its edges rounded to `radius`."""
    half = np.asarray(size) / 2
    radius = min(radius, 0.95 * half.min())
    octant = unit(np.array(list(product((0, 1), repeat=3))[1:]))
    points = CORNERS[:, None] * (half - radius + radius * octant)
    return Manifold.hull_points(points.reshape(-1, 3) + at)


def rod(radius: float, low: float, high: float, segments: int = SEGMENTS) -> Manifold:
    return Manifold.cylinder(high - low, radius, radius, segments).translate((0, 0, low))


def lathe(profile: ArrayLike) -> Manifold:
    """The solid between the z axis and a rising line of (radius, z)."""
    line = np.asarray(profile, float)
    return CrossSection([np.vstack([(0, line[0, 1]), line, (0, line[-1, 1])])]).revolve(SEGMENTS)


def ellipsoid(radii: ArrayLike, at: ArrayLike = (0, 0, 0)) -> Manifold:
    sphere = Manifold.sphere(1, 20)
    return sphere.scale(np.ones(3) * np.asarray(radii)).translate(np.asarray(at, float))


def sheet(points: np.ndarray, finish: str) -> Part:
    """The surface through a grid of points."""
    index = np.arange(points[..., 0].size).reshape(points.shape[:2])
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return Part(points.reshape(-1, 3), np.stack([a, b, c, a, c, d], -1).reshape(-1, 3), finish)


def _sectors(solid: Manifold, finish: str, count: int = 6) -> Solids:
    """Cut around z, so that other objects can lie in its hollow."""
    angles = np.linspace(0, 2 * np.pi, count + 1)
    rim = 5 * np.column_stack([np.cos(angles), np.sin(angles)])
    wedges = [CrossSection([[(0, 0), *rim[i : i + 2]]]).extrude(10) for i in range(count)]
    return [(solid ^ wedge.translate((0, 0, -5)), finish) for wedge in wedges]


def _drilled(solid: Manifold, count: int, rng: Generator) -> Manifold:
    """With holes, slots and pockets along z."""
    low, high = np.reshape(solid.bounding_box(), (2, 3))
    size = high - low
    for _ in range(count):
        radius = size[:2].min() * rng.uniform(0.03, 0.14)
        slot = cuboid((*radius * rng.uniform(1.5, 4.5, 2), 9))
        tool = rod(radius, -4.5, 4.5, 14) if rng.random() < 0.6 else slot
        floor = -1 if rng.random() < 0.65 else low[2] + size[2] * rng.uniform(0.3, 0.8)
        solid -= tool.translate((*(low + size * rng.uniform(0.15, 0.85, 3))[:2], floor + 4.5))
    return max(solid.decompose(), key=Manifold.volume)


def box(rng: Generator) -> Solids:
    sides = 1, log_uniform(0.18, 0.95, rng), log_uniform(0.13, 0.6, rng)
    finish = rng.choice(['print', 'cardboard', 'plastic'], p=(0.88, 0.08, 0.04))
    return [(cuboid(rng.permutation(sides), radius=rng.uniform(0.006, 0.02)), finish)]


def book(rng: Generator) -> Solids:
    width, thickness = rng.uniform(0.6, 0.8), rng.uniform(0.04, 0.2)
    pages = cuboid((width, 1.1, thickness - 0.016), (0.02, 0, 0))
    cover = cuboid((width, 1, thickness), radius=0.006) - pages
    return [(cover, 'print'), (pages ^ cuboid((width - 0.02, 0.98, 1)), 'paper')]


def can(rng: Generator) -> Solids:
    radius, lip = rng.uniform(0.13, 0.8), rng.uniform(0.02, 0.1)
    ends = rod(radius * 1.03, -0.03, 0) + rod(radius * 1.03, 1, 1 + lip)
    ends -= rod(radius * 0.92, 1.01, 2)
    return [(rod(radius, 0, 1), 'label'), (ends, rng.choice(['metal', 'plastic']))]


def bottle(rng: Generator) -> Solids:
    radius, shoulder, waist = rng.uniform((0.13, 0.45, 0.82), (0.33, 0.85, 1.05))
    neck, cap = radius * rng.uniform(0.3, 0.85), rng.uniform(0.07, 0.22)
    radii = radius * np.array([0.85, 1, waist, 1, 0.9, 0.45 + 0.45 * neck / radius])
    heights = [0, 0.03, shoulder / 2, *(shoulder + (1 - shoulder) * np.array([0, 0.3, 0.65]))]
    body = lathe([*zip(radii, heights, strict=True), (neck, 1)])
    flattened = body.scale((1, rng.choice([1, rng.uniform(0.5, 0.8)]), 1))
    return [(flattened, 'label'), (rod(neck * 1.1, 0.98, 1 + cap), 'plastic')]


def cup(rng: Generator) -> Solids:
    top, finish = rng.uniform(0.33, 0.55), rng.choice(['label', 'plastic'])
    base, style = top * rng.uniform(0.65, 1), rng.integers(3)
    wall = lathe([(base, 0), (top, 1)]) - lathe([(base - 0.03, 0.05), (top - 0.03, 1.01)])
    handle = CrossSection.circle(0.05, 8).translate((0.27, 0)).revolve(16).rotate((90, 0, 0))
    handle = handle.translate(((top + base) / 2, 0, 0.52)) - wall.hull()
    lid = lathe([(top * 1.06, 0.97), (top * 1.06, 1.03), (top * 0.9, 1.04), (top * 0.85, 1.12)])
    extras: list[Solids] = [[], [(handle, finish)], [(lid - rod(top * 0.7, 1.08, 2), 'paper')]]
    return [(wall, finish), *extras[style]]


def bowl(rng: Generator) -> Solids:
    radii = np.linspace(rng.uniform(0.3, 0.6), 1, 6)
    heights = rng.uniform(0.2, 0.9) * np.linspace(0, 1, 6) ** rng.uniform(1, 2.5)
    outside = lathe(np.column_stack([radii, heights]))
    inside = outside.scale((0.95, 0.95, 1)).translate((0, 0, 0.04))
    return _sectors(outside - inside, rng.choice(['plastic', 'label', 'metal']))


def bag(rng: Generator) -> Solids:
    width, thickness = rng.uniform((0.5, 0.1), (0.95, 0.4))
    waves, phases = rng.normal(0, 9, (2, 10)), rng.uniform(0, 7, 10)

    def inflated(points: np.ndarray) -> np.ndarray:
        x, y, z = points.T
        bulge = (1.001 - x**4) * (1.001 - y * y)
        crumple = np.sin(points[:, :2] @ waves + phases).sum(axis=1)
        height = z * (0.01 + thickness * bulge * (1 + 0.04 * crumple)) + 0.008 * crumple
        return np.column_stack([x * width * (0.9 + 0.1 * y * y), y, height])

    return [(Manifold.cube((2, 2, 2), True).refine(14).warp_batch(inflated), 'foil')]


def toy(rng: Generator) -> Solids:
    """Limbs that grow from a body, in up to three colours."""
    radii = rng.uniform(0.4, 1, 3)
    finishes = ['plastic', 'plastic 2', 'fabric'][: rng.integers(1, 4)]
    solids = [(ellipsoid(radii), finishes[0])]
    for _ in range(rng.integers(2, 7)):
        root = 0.8 * radii * unit(rng.normal(size=3))
        tip = ellipsoid(rng.uniform(0.12, 0.45), root * rng.uniform(1.3, 2.4))
        solids.append(((tip + ellipsoid(0.22, root)).hull(), rng.choice(finishes)))
    return solids


def fruit(rng: Generator) -> Solids:
    body = ellipsoid(rng.uniform(0.8, 1, 3))
    tip = ellipsoid(rng.uniform(0.3, 0.8), (0, 0, 2.5 * rng.random() ** 3))
    return [((body + tip).hull(), rng.choice(['plastic', 'fabric', 'label']))]


def tube(rng: Generator) -> Solids:
    radius = rng.uniform(0.08, 0.17)
    body = (rod(radius, 0, 0.05) + cuboid((3 * radius, 0.01, 0.02), (0, 0, 1))).hull()
    return [(body, 'label'), (rod(radius * rng.uniform(0.6, 1), -0.15, 0), 'plastic')]


def tool(rng: Generator) -> Solids:
    """A pen, a screwdriver, a hammer or a drill."""
    radius, grip = rng.uniform((0.04, 0.35), (0.11, 0.8))
    handle = cuboid((2 * radius, 2 * radius, grip), (0, 0, grip / 2), radius)
    shaft = rod(radius * rng.uniform(0.3, 0.9), grip / 2, 1, 12)
    head = cuboid(rng.uniform((0.15, 0.03, 0.1), (0.8, 0.22, 0.3)), (0.05, 0, 1), 0.05)
    other = rng.choice(['metal', 'plastic 2'])
    return [(handle, 'plastic'), (shaft, other), (head, other)][: rng.integers(2, 4)]


def device(rng: Generator) -> Solids:
    """A case with buttons or panels."""
    size = rng.uniform((1, 0.3, 0.1), (1, 0.7, 0.35))
    panels = Manifold()
    for _ in range(rng.integers(1, 9)):
        at = (*size[:2] * rng.uniform(-0.28, 0.28, 2), size[2] / 2)
        panels += cuboid((*size[:2] * rng.uniform(0.08, 0.35, 2), 0.03), at)
    return [(cuboid(size, radius=rng.uniform(0.02, 0.12)), 'plastic'), (panels, 'plastic 2')]


def ring(rng: Generator) -> Solids:
    """A washer, a nut, a bush or a roll of tape."""
    outside = rod(1, 0, log_uniform(0.15, 2, rng), int(rng.choice([6, SEGMENTS, SEGMENTS])))
    return [(outside - rod(rng.uniform(0.35, 0.8), -1, 3), 'part')]


def plate(rng: Generator) -> Solids:
    count = rng.integers(4, 9)
    angles = (np.arange(count) + rng.uniform(-0.3, 0.3, count)) * 2 * np.pi / count
    corners = np.column_stack([np.cos(angles), rng.uniform(0.4, 1) * np.sin(angles)])
    outline = CrossSection([corners * rng.uniform(0.45, 1, (count, 1))])
    outline = outline.offset(rng.uniform(0.02, 0.15), JoinType.Round, 2, 12)
    thickness = log_uniform(0.05, 0.45, rng)
    solid = outline.extrude(thickness)
    if rng.random() < 0.4:
        pocket = outline.offset(-rng.uniform(0.06, 0.2), JoinType.Miter).extrude(1)
        solid -= pocket.translate((0, 0, thickness * rng.uniform(0.3, 0.7)))
    return [(_drilled(solid, int(rng.integers(1, 7)), rng), 'part')]


def bracket(rng: Generator) -> Solids:
    width, height, wall = rng.uniform((0.3, 0.3, 0.04), (1, 1, 0.18))
    base, upright = (
        _drilled(cuboid((length, width, wall), (length / 2, 0, 0), 0.01), 2, rng)
        for length in (1, height)
    )
    upright = upright.rotate((0, -rng.choice([90, 90, 120]), 0))
    return [(base, 'part'), (upright.translate((rng.choice([0, 0, 0.5]), 0, 0)), 'part')]


def housing(rng: Generator) -> Solids:
    """Blocks and bosses on a base."""
    size = rng.uniform((1, 0.4, 0.1), (1, 1, 0.5))
    solids = [cuboid(size, radius=rng.uniform(0, 0.04))]
    for _ in range(rng.integers(1, 4)):
        radius, height = rng.uniform((0.1, 0.25), (0.25, 0.65))
        boss = rod(radius, 0, height, int(rng.choice([4, SEGMENTS]))).rotate((0, 0, 45))
        solids.append(boss.translate((*size[:2] * rng.uniform(-0.35, 0.35, 2), 0)))
    return [(_drilled(each, int(rng.integers(1, 4)), rng), 'part') for each in solids]


def moulding(rng: Generator) -> Solids:
    """A body with arms and tabs of other heights, each perhaps with a pocket."""
    solids, height = [], rng.uniform(0.15, 0.45)
    for index in range(rng.integers(2, 5)):
        half = rng.uniform((0.3, 0.12), (0.6, 0.3)) if index else rng.uniform(0.3, 0.55, 2)
        taper = rng.choice([1, rng.uniform(0.2, 1)])
        outline = CrossSection([half * [(-1, -1), (1, -taper), (1, taper), (-1, 1)]])
        top = height * rng.choice([1, rng.uniform(0.25, 1.3)])
        solid = outline.offset(0.03, JoinType.Round, 2, 12).extrude(top)
        pocket = outline.offset(-rng.uniform(0.03, 0.1), JoinType.Miter).extrude(1)
        if rng.random() < 0.5:
            solid -= pocket.translate((0, 0, top * rng.uniform(0.3, 0.8)))
        shift = (0.25 + half[0], rng.uniform(-0.3, 0.3), 0) if index else (0, 0, 0)
        turn = 0, 0, 90 * int(rng.integers(4)) + rng.choice([0, rng.normal(0, 20)])
        solids.append(_drilled(solid, 2, rng).translate(shift).rotate(turn))
    return [(each, 'part') for each in solids]


def bolt(rng: Generator) -> Solids:
    """Or a stepped shaft."""
    radius = rng.uniform(0.07, 0.2)
    head = rod(radius * rng.uniform(1.5, 2.2), 0, 1.3 * radius, int(rng.choice([6, SEGMENTS])))
    collar = rod(radius * rng.uniform(1, 1.4), 0.01, rng.uniform(0.3, 0.7))
    return [(head, 'part'), (collar + rod(radius, 0.01, 1), 'part')]


def flange(rng: Generator) -> Solids:
    hub, count = rng.uniform(0.3, 0.55), int(rng.integers(3, 7))
    bore = rod(hub * 0.7, -1, 3)
    disc = rod(1, 0, rng.uniform(0.1, 0.35)) - bore
    for angle in np.arange(count) * 360 / count:
        disc -= rod(0.1, -1, 1, 12).translate((0.77, 0, 0)).rotate((0, 0, angle))
    return [(disc, 'part'), (rod(hub, 0, rng.uniform(0.4, 1.3)) - bore, 'part')]


def gear(rng: Generator) -> Solids:
    teeth = int(rng.integers(8, 20))
    angles = np.arange(4 * teeth) * np.pi / 2 / teeth
    radii = np.tile([1, 1, 1 - 2.5 / teeth, 1 - 2.5 / teeth], teeth)[:, None]
    outline = CrossSection([radii * np.column_stack([np.cos(angles), np.sin(angles)])])
    thickness, bore = rng.uniform(0.2, 0.6), rod(0.2, -1, 2)
    return [(each - bore, 'part') for each in (outline.extrude(thickness), rod(0.4, 0, 0.8))]


def tee(rng: Generator) -> Solids:
    """A pipe fitting."""
    radius, turn = rng.uniform(0.25, 0.45), (0, rng.choice([90, 55]), 0)
    run, branch = rod(radius, -1, 1), rod(radius, 0, rng.uniform(0.8, 1.3)).rotate(turn)
    bores = rod(0.75 * radius, -2, 2) + rod(0.75 * radius, 0, 2).rotate(turn)
    return [(run - bores, 'part'), (branch - bores, 'part')]


def link(rng: Generator) -> Solids:
    """A connecting rod."""
    large, small, thickness = rng.uniform((0.18, 0.1, 0.1), (0.3, 0.17, 0.22))
    eyes = [rod(r, 0, thickness) - rod(0.65 * r, -1, 1) for r in (large, small)]
    length = 1 - 0.8 * (large + small)
    bar = cuboid((length, small, thickness / 2), (0.8 * large + length / 2, 0, thickness / 2))
    return [(eyes[0], 'part'), (bar, 'part'), (eyes[1].translate((1, 0, 0)), 'part')]


def channel(rng: Generator) -> Solids:
    width, height, wall = rng.uniform((0.25, 0.15, 0.03), (0.6, 0.4, 0.07))
    sides = [cuboid((1, wall, height), (0, y * width / 2, (height - wall) / 2)) for y in (-1, 1)]
    return [(each, 'part') for each in (_drilled(cuboid((1, width, wall)), 3, rng), *sides)]


def jug(rng: Generator) -> Solids:
    width, depth = rng.uniform((0.5, 0.3), (0.8, 0.5))
    grip = cuboid((0.14, 2, 0.35), (width / 2 - 0.17, 0, 0.15), 0.06)
    cap = rod(0.1, 0.45, 0.62).translate((-width / 5, 0, 0))
    return [(cuboid((width, depth, 1), radius=0.12) - grip, 'print'), (cap, 'plastic')]


# Each family's maker, and the range of its longest side.
FAMILIES: dict[str, tuple[Callable[[Generator], Solids], float, float]] = {
    maker.__name__: (maker, low, high)
    for maker, low, high in [
        (box, 0.07, 0.26), (book, 0.14, 0.26), (can, 0.06, 0.2), (bottle, 0.09, 0.25),
        (cup, 0.08, 0.15), (bowl, 0.1, 0.22), (bag, 0.1, 0.24), (toy, 0.06, 0.2),
        (fruit, 0.04, 0.13), (tube, 0.1, 0.2), (tool, 0.12, 0.25), (device, 0.07, 0.2),
        (ring, 0.03, 0.11), (plate, 0.05, 0.16), (bracket, 0.04, 0.13), (housing, 0.04, 0.14),
        (bolt, 0.04, 0.12), (flange, 0.04, 0.12), (gear, 0.04, 0.11), (tee, 0.05, 0.12),
        (link, 0.07, 0.16), (channel, 0.06, 0.15), (jug, 0.1, 0.2), (moulding, 0.06, 0.16),
    ]
}  # fmt: skip
# A family that is listed twice is drawn twice as often.
PACKAGES = ('box', 'box', 'box', 'book', 'can', 'can', 'bottle', 'bottle', 'bag', 'cup')
HOUSEHOLD = (*PACKAGES, 'cup', 'bowl', 'toy', 'toy', 'fruit', 'tube', 'tool', 'device')
MACHINED = ('ring', 'plate', 'bracket', 'housing', 'bolt', 'flange', *['moulding'] * 3)
HELD_OUT = ('gear', 'tee', 'link', 'channel', 'jug')


def random_shape(family: str, rng: Generator, longest: float | None = None) -> Shape:
    maker, low, high = FAMILIES[family]
    return Shape.of(family, maker(rng)).centred(longest or log_uniform(low, high, rng))


@cache
def scanned_shape(path: Path) -> Shape:
    """A textured YCB mesh in millimetres."""
    mesh = trimesh.load_mesh(path, process=False)
    texture = np.asarray(mesh.visual.material.image.convert('RGB'))
    uv = np.asarray(mesh.visual.uv)[mesh.faces] * (1, -1) + (0, 1)
    part = Part(np.asarray(mesh.vertices) / 1000, np.asarray(mesh.faces), 'scan', uv, texture)
    hull = Part.of(Manifold.hull_points(part.vertices[::5]), '').vertices
    return Shape(f'ycb_{path.stem}', [part], [hull]).centred()

"""Random scenes: what stands where, and where it is seen from. The support is at z = 0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from manifold3d import CrossSection, JoinType, Manifold
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from simulation import shapes
from simulation.physics import Body, Terrain, settle
from simulation.shapes import Shape, cuboid, log_uniform, rod
from triathlon_ros.frames.frame import Intrinsics
from triathlon_ros.rendering.mesh import looking_from
from triathlon_ros.rendering.textures import waves

SIZE = 640, 480
LENS = Intrinsics(610, 610, 319.5, 239.5)  # a RealSense's
DISTANCES = 0.2, 1.5
AXIS_ALIGNED = Rotation.create_group('O').as_matrix().round()


@dataclass(frozen=True, eq=False)
class Camera:
    intrinsics: Intrinsics
    position: np.ndarray
    rotation: np.ndarray  # world to camera


@dataclass(eq=False)
class Scene:
    """Things lie within `area`, in x and y. Cameras keep to the angles, which are in degrees."""

    kind: str
    area: np.ndarray = field(default_factory=lambda: np.array([0.4, 0.3]))
    things: list[Body] = field(default_factory=list)
    fixed: list[Body] = field(default_factory=list)
    container: str | None = None
    terrain: Terrain | None = None
    elevations: tuple[float, float] = (12, 90)
    max_azimuth: float = 180


class Stock:
    """Draws the shapes of one scene."""

    def __init__(self, rng: Generator, scans: Sequence[Path], is_held_out: bool) -> None:
        self._rng, self.is_held_out = rng, is_held_out
        self._scans = scans if rng.random() < 0.12 and not is_held_out else ()
        mixes = (
            shapes.HOUSEHOLD,
            shapes.PACKAGES,
            shapes.MACHINED,
            shapes.HOUSEHOLD + shapes.MACHINED,
        )
        self._families = shapes.HELD_OUT if is_held_out else mixes[rng.integers(4)]
        self._is_small = self._families in (shapes.MACHINED, shapes.HELD_OUT) and rng.random() < 0.2

    def one(self, families: Sequence[str] = ()) -> Shape:
        rng = self._rng
        if families and not self.is_held_out:
            return shapes.random_shape(rng.choice(families), rng)
        if self._scans and rng.random() < 0.4:
            return shapes.scanned_shape(self._scans[int(rng.integers(len(self._scans)))])
        longest = rng.uniform(0.02, 0.04) if self._is_small else None
        return shapes.random_shape(rng.choice(self._families), rng, longest)

    def several(self, count: int, copies: float, families: Sequence[str] = ()) -> list[Shape]:
        """With probability `copies`, they are copies of up to three shapes."""
        if self._rng.random() >= copies:
            return [self.one(families) for _ in range(count)]
        kinds = [self.one(families) for _ in range(self._rng.choice([1, 1, 2, 3]))]
        return [kinds[i] for i in self._rng.integers(len(kinds), size=count)]


def _yaw(angle: float) -> np.ndarray:
    return Rotation.from_euler('z', angle).as_matrix()


def _resting(shape: Shape, rng: Generator, upright: float) -> np.ndarray:
    """A rotation that leaves it upright with that probability, or else on its broadest side."""
    heights = np.abs(AXIS_ALIGNED[:, 2]) @ shape.extent
    if rng.random() < upright and shape.extent[2] < 5 * shape.extent[:2].min():
        return np.eye(3)
    return rng.choice(AXIS_ALIGNED[heights < 1.2 * heights.min()])


def _footprint(chosen: Sequence[Shape], cover: float, rng: Generator) -> np.ndarray:
    """An area that they would cover so many times, and that has room for the longest."""
    total = sum(np.sort(each.extent)[1:].prod() for each in chosen)
    aspect = rng.uniform(1, 1.3)
    least = 1.15 * max(each.extent.max() for each in chosen)
    return (np.sqrt(total / cover) * np.array([aspect, 1 / aspect])).clip(least, (0.8, 0.6))


def _scatter(
    scene: Scene,
    chosen: Sequence[Shape],
    rng: Generator,
    upright: float | None = None,
    tries: int = 4,
    gap: float = 0,
) -> None:
    """Hold each above what is there, at the lowest of some places. It tumbles without `upright`."""
    floor = scene.terrain.heights.max() if scene.terrain else 0
    taken = np.reshape([each.bounds() for each in scene.things], (-1, 2, 3))
    for shape in chosen:
        rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
        if upright is not None:
            rotation = _yaw(rng.uniform(0, 7)) @ _resting(shape, rng, upright)
        low, high = Body(shape, rotation=rotation).bounds()
        room = (scene.area - (high - low)[:2]).clip(min=0) / 2
        places = rng.uniform(-room, room, (tries, 1, 2)) - (low + high)[:2] / 2
        meets = (places + low[:2] < taken[:, 1, :2] + gap) & (
            places + high[:2] > taken[:, 0, :2] - gap
        )
        tops = (meets.all(axis=2) * taken[:, 1, 2]).max(axis=1, initial=floor)
        if gap and tops.min() > floor:
            continue
        position = np.append(places[tops.argmin(), 0], tops.min() - low[2] + 0.001)
        scene.things.append(Body(shape, position, rotation))
        taken = np.vstack([taken, [(low + position, high + position)]])


def _pack(scene: Scene, stock: Stock, rng: Generator, height: float, upright: float) -> None:
    """Fill the area from left to right with blocks of like packages, side against side."""
    left, families = -scene.area[0] / 2, ('box',) * 12 + ('can', 'book', 'bottle')
    shape = stock.one(families)
    for _ in range(12):
        shape = shape if rng.random() < 0.35 else stock.one(families)
        rotation = rng.choice(AXIS_ALIGNED)
        if shape.family != 'book' and (shape.family != 'box' or rng.random() < upright):
            rotation = np.eye(3)
        size = np.abs(rotation) @ shape.extent
        pitch = size + 0.0005 + 0.005 * rng.random() ** 2
        most = (np.array([scene.area[0] / 2 - left, scene.area[1], height]) / pitch).astype(int)
        if most.min() < 1 or size[2] > 7 * size[:2].min() or len(scene.things) > 26:
            continue
        columns, rows = rng.integers(1, min(most[0], 4) + 1), min(most[1], 7)
        rows -= rng.integers(rows) * (rng.random() < 0.3)
        layers = 1 + (most[2] > 1 and rows * columns < 9 and rng.random() < 0.4)
        front = rng.random() * (scene.area[1] - rows * pitch[1]) - scene.area[1] / 2
        corner = np.array([left, front, 0])
        for cell in product(range(columns), range(rows), range(layers)):
            if cell[2] == layers - 1 and rng.random() < 0.1:
                continue
            flip = _yaw(np.pi * (rng.random() < 0.25) + rng.normal(0, 0.006))
            position = corner + (np.array(cell) + 0.5) * pitch
            scene.things.append(Body(shape, position, flip @ rotation))
        left += columns * pitch[0] + 0.03 * rng.random() ** 3


def _add_container(scene: Scene, rng: Generator) -> None:
    """A plastic tote with ribs and a rim, or a carton with flaps, around the area."""
    is_tote = rng.random() < 0.75
    scene.container, scene.elevations = 'tote' if is_tote else 'carton', (42, 90)
    inner, wall = scene.area + 0.012, 0.003
    height = min(inner.min(), 0.35) * rng.uniform(0.25, 0.65)
    radius, flare = rng.uniform((0.005, 0), (0.025, 0.2 * height)) if is_tote else (0.001, 0)

    def tub(grown: float, low: float, high: float) -> Manifold:
        ends = []
        for z in (low, high):
            outline = CrossSection.square(inner - 2 * radius, True)
            outline = outline.offset(radius + grown + flare * z / height, JoinType.Round, 2, 28)
            ends.append(outline.extrude(1e-5).translate((0, 0, z)))
        return Manifold.batch_hull(ends)

    rim = tub(rng.uniform(0.006, 0.025) if is_tote else wall, 0.93 * height, height)
    solid = tub(wall, -0.002, height) + rim - tub(0, 0, height + 0.01)
    pitch, rib = rng.uniform((0.02, 0.002), (0.08, 0.008))
    style = rng.choice(['plain', 'ribs', 'slots'], p=(0.3, 0.55, 0.15)) if is_tote else 'flaps'
    walls, added, cut = [], [], []
    for side in range(4):
        reach, length = inner[side % 2] / 2, inner[1 - side % 2]

        def on_wall(piece: Manifold, side: int = side, reach: float = reach) -> Manifold:
            leaning = piece.rotate((0, np.degrees(np.arctan2(flare, height)), 0))
            return leaning.translate((reach, 0, 0)).rotate((0, 0, 90 * side))

        walls.append(on_wall(cuboid((0.02, length + 0.08, height), (0.01, 0, height / 2))))
        for y in np.linspace(-0.4, 0.4, int(length / pitch) + 1) * length:
            if style == 'ribs':
                added.append(on_wall(cuboid((rib, rib, 0.9 * height), (0, y, 0.45 * height))))
            elif style == 'slots':
                cut.append(on_wall(cuboid((0.02, pitch / 3, height / 2), (0, y, height / 2))))
        if style == 'flaps' and rng.random() < 0.5:
            flap = cuboid((wall, length, 0.08), (0, 0, 0.04)).rotate((0, rng.uniform(10, 150), 0))
            added.append(on_wall(flap.translate((wall, 0, height))))
        if is_tote and side % 2 == 0 and pitch > 0.05:
            cut.append(on_wall(cuboid((0.03, length / 3, height / 6), (0, 0, 0.75 * height), 0.01)))
    if is_tote and rng.random() < 0.3:
        for x in np.linspace(-0.4, 0.4, int(inner[0] / pitch) + 1) * inner[0]:
            added.append(cuboid((rib, 0.85 * inner[1], 0.003), (x, 0, 0)))
    solid = sum(added, solid) - sum(cut, Manifold())
    solids = [(solid, 'plastic' if is_tote else 'cardboard')]
    if rng.random() < 0.2:
        solids.append((cuboid((*scene.area, 0.0006)), rng.choice(['table', 'plastic 2'])))
    scene.fixed.append(Body(Shape.of('container', solids, walls)))


def _separated(scene: Scene, stock: Stock, rng: Generator) -> None:
    chosen = stock.several(int(rng.integers(1, 13)), 0.25)
    scene.area = _footprint(chosen, rng.uniform(0.1, 0.3), rng)
    _scatter(scene, chosen, rng, upright=0.6, tries=30, gap=0.01)


def _clutter(scene: Scene, stock: Stock, rng: Generator) -> None:
    chosen = stock.several(int(rng.integers(6, 21)), 0.15)
    scene.area = _footprint(chosen, rng.uniform(0.35, 0.7), rng)
    _scatter(scene, chosen, rng, upright=0.7, tries=40)


def _heap(scene: Scene, stock: Stock, rng: Generator) -> None:
    chosen = stock.several(int(rng.integers(5, 18)), 0.35)
    scene.area = _footprint(chosen, rng.uniform(1, 2), rng)
    _scatter(scene, chosen, rng)
    scene.area = 1.5 * scene.area


def _stacks(scene: Scene, stock: Stock, rng: Generator) -> None:
    bases = stock.several(int(rng.integers(1, 5)), 0.3, ('box', 'box', 'book'))
    scene.area, scene.elevations = _footprint(bases, 0.25, rng), (8, 60)
    _scatter(scene, bases, rng, upright=0.1, tries=30, gap=0.001)
    for below in list(scene.things):
        for level in range(rng.integers(1, 4), 0, -1):
            families = ('box', 'book') if level > 1 else shapes.HOUSEHOLD
            shape = below.shape if rng.random() < 0.3 else stock.one(families)
            rotation = _yaw(rng.uniform(0, 7)) @ _resting(shape, rng, 0.7 * (level == 1))
            if shape is below.shape:
                rotation = _yaw(rng.normal(0, 0.1)) @ below.rotation
            z = below.bounds()[1, 2] - Body(shape, rotation=rotation).bounds()[0, 2] + 0.001
            below = Body(shape, np.append(rng.normal(below.position[:2], 0.006), z), rotation)
            scene.things.append(below)
    _scatter(scene, stock.several(int(rng.integers(5)), 0), rng, upright=0.7, tries=20, gap=0.001)


def _packed(scene: Scene, stock: Stock, rng: Generator) -> None:
    scene.area = rng.uniform((0.26, 0.19), (0.48, 0.34))
    if rng.random() < 0.75:
        _add_container(scene, rng)
    _pack(scene, stock, rng, height=rng.uniform(0.07, 0.17), upright=0)
    if scene.things and rng.random() < 0.5:
        loose = rng.integers(len(scene.things), size=rng.integers(1, 5))
        _scatter(scene, [scene.things[i].shape for i in loose], rng, upright=0)


def _bin(scene: Scene, stock: Stock, rng: Generator) -> None:
    count = int(rng.integers(3, 27))
    chosen = stock.several(count, 0.65)
    scene.area = _footprint(chosen, rng.uniform(0.6, 1.4) * (0.15 + count / 18), rng)
    _add_container(scene, rng)
    _scatter(scene, chosen, rng, upright=0.1 if rng.random() < 0.5 else None, tries=10)


def _shelf(scene: Scene, stock: Stock | None, rng: Generator) -> None:
    width, depth, height = rng.uniform((0.25, 0.2, 0.22), (0.55, 0.36, 0.36))
    scene.area, scene.container = np.array([width, depth]) - 0.01, 'shelf'
    scene.elevations, scene.max_azimuth = (0, 28), 22
    board, lip = rng.uniform(0.004, 0.025), rng.choice([0.001, rng.uniform(0.01, 0.03)])
    inside = [cuboid((3 * width, 0.02, 3 * height), (0, depth / 2 + 0.01, height / 2))]
    frame = []
    for level, side in ((0, -1), (1, 1)):
        x, z = side * (width + board) / 2, level * (height + board) - board / 2
        inside.append(cuboid((board, depth, 3 * height), (x, 0, height / 2)))
        inside.append(cuboid((3 * width, depth, board), (0, 0, z)))
        frame.append(cuboid((board + lip, 0.004, 3 * height), (x, -depth / 2 - 0.002, height / 2)))
        frame.append(cuboid((3 * width, 0.004, board + lip), (0, -depth / 2 - 0.002, z)))
    finish = rng.choice(['table', 'cardboard', 'metal', 'plastic'])
    trim = rng.choice([finish, 'metal 2', 'plastic 2'])
    solids = [(each, finish) for each in inside] + [(each, trim) for each in frame]
    scene.fixed.append(Body(Shape.of('shelf', solids)))
    if stock is None:
        return
    if rng.random() < 0.25:
        _pack(scene, stock, rng, height, upright=0.5)
        return
    chosen = stock.several(int(rng.integers(3, 14)), 0.15, shapes.HOUSEHOLD)
    _scatter(scene, chosen, rng, upright=0.85, tries=20)
    # Flat packages lean against the sides.
    for side in (-1, 1):
        shape = stock.one(('book', 'bag', 'box'))
        standing = AXIS_ALIGNED[(np.abs(AXIS_ALIGNED) @ shape.extent)[:, 0].argmin()]
        rotation = Rotation.from_euler('y', side * rng.uniform(0.1, 0.4)).as_matrix() @ standing
        low, high = Body(shape, rotation=rotation).bounds()
        position = np.array([side * (width / 2 - high[0] - 0.003), 0, 0.001 - low[2]])
        if rng.random() < 0.5 and 2 * high[1] < depth:
            edge = side * position[0] - high[0]
            scene.things = [x for x in scene.things if (side * x.bounds()[:, 0]).max() < edge]
            scene.things.append(Body(shape, position, rotation))
    scene.things = [each for each in scene.things if each.bounds()[1, 2] < height]


def _cloth(scene: Scene, stock: Stock | None, rng: Generator) -> None:
    """A rumpled cloth or a sagging seat, perhaps between cushions."""
    chosen = stock.several(int(rng.integers(3, 17)), 0.15) if stock else []
    if chosen:
        scene.area = _footprint(chosen, rng.uniform(0.2, 0.8), rng)
    side, grid = 2.2 * scene.area.max(), (96, 96)
    x, y = np.meshgrid(*[np.linspace(-side / 2, side / 2, grid[0])] * 2)
    hills = rng.uniform(0.005, 0.022) * waves(grid, 24, 24, rng) + rng.normal(0, 0.08) * y
    hills += rng.uniform(-0.05, 0.25) * (x * x + y * y) / side
    hills = side * (hills - hills.min()) + 0.02
    folds = np.abs(waves(grid, rng.uniform(6, 30), rng.uniform(6, 30), rng)).clip(max=1)
    heights = hills + side * rng.uniform(0, 0.014) * (0.3 - cv2.GaussianBlur(folds, (0, 0), 0.8))
    scene.terrain, scene.elevations = Terrain(hills[::5, ::5], side), (30, 90)
    scene.fixed.append(
        Body(Shape('cloth', [shapes.sheet(np.dstack([x, y, heights]), 'fabric')], []))
    )
    cushions = []
    for turn in range(3):
        size = 0.16, 0.8 * side, hills.mean() + rng.uniform(0.1, 0.3)
        at = scene.area.max() / 2 + 0.12, 0, size[2] / 2
        cushions.append((cuboid(size, at, 0.06).rotate((0, 0, 90 * turn)), 'fabric'))
    if rng.random() < 0.4:
        scene.fixed.append(Body(Shape.of('cushions', cushions)))
        scene.max_azimuth, scene.elevations = 30, (38, 85)
    _scatter(scene, chosen, rng, upright=0.2, tries=20)


def _empty(scene: Scene, stock: Stock, rng: Generator) -> None:
    choice = rng.random()
    if choice < 0.45:
        scene.area = scene.area * rng.uniform(0.5, 1.4)
        _add_container(scene, rng)
    elif choice < 0.7:
        (_shelf if choice < 0.58 else _cloth)(scene, None, rng)


# Each kind's builder, and its share of the scenes for training and of the held-out ones.
KINDS: dict[str, tuple[Callable[[Scene, Stock, Generator], None], float, float]] = {
    'separated': (_separated, 0.1, 0.1),
    'clutter': (_clutter, 0.13, 0.1),
    'heap': (_heap, 0.08, 0.1),
    'stacks': (_stacks, 0.08, 0),
    'packed': (_packed, 0.15, 0),
    'bin': (_bin, 0.23, 0.7),
    'shelf': (_shelf, 0.1, 0),
    'cloth': (_cloth, 0.07, 0),
    'empty': (_empty, 0.06, 0),
}


def random_scene(
    rng: Generator, scans: Sequence[Path] = (), is_held_out: bool = False, kind: str | None = None
) -> Scene:
    """`scans` are YCB meshes. A held-out scene has only families that no other scene has."""
    shares = [each[2] if is_held_out else each[1] for each in KINDS.values()]
    scene = Scene(kind or str(rng.choice(list(KINDS), p=shares)))
    KINDS[scene.kind][0](scene, Stock(rng, scans, is_held_out), rng)
    return _finished(scene, rng)


def table_with(chosen: Sequence[Shape], rng: Generator, is_bin: bool = False) -> Scene:
    """They lie near each other and mostly upright, or are tipped into a bin."""
    scene = Scene('clutter', _footprint(chosen, 0.6 if is_bin else 0.3, rng), elevations=(25, 90))
    if is_bin:
        _add_container(scene, rng)
    _scatter(scene, chosen, rng, upright=None if is_bin else 0.7, tries=4 if is_bin else 40)
    return _finished(scene, rng)


def open_table(shape: Shape, rng: Generator) -> Scene:
    """With one thing, and no wall in the way of a camera that goes round it."""
    while (scene := table_with([shape], rng)).max_azimuth < 180:
        pass
    return scene


def _finished(scene: Scene, rng: Generator) -> Scene:
    reach = scene.area / 2 + (0.01 if scene.container else rng.uniform(0.04, 0.2))
    settled = settle(scene.things, scene.fixed, scene.terrain)
    scene.things = [each for each in settled if (np.abs(each.position[:2]) < reach).all()]
    _furnish(scene, reach, rng)
    return scene


def _furnish(scene: Scene, reach: np.ndarray, rng: Generator) -> None:
    """Add what nothing collides with: a table, flat prints on it, and a room with furniture."""
    half = reach + 0.05 + rng.uniform(0, 0.8, 2) ** 2
    floor = -rng.uniform(0.4, 0.9)
    solids = [(cuboid((9, 9, 0.1), (0, 0, floor - 0.05)), 'table 2')]
    solids.append((cuboid((7, 7, 4), (0, 0, 1)) - cuboid((5, 5, 5), (0, 0, 1)), 'wall'))
    top = -0.002 if scene.container else 0
    if scene.container != 'shelf':
        table = cuboid((*2 * half, 0.03), (0, 0, top - 0.015), 0.004)
        if rng.random() < 0.08:  # A fixture table or a pegboard.
            pitch = rng.uniform(0.03, 0.07)
            hole = rod(pitch * rng.uniform(0.1, 0.25), -rng.uniform(0.01, 0.04), 0.01)
            places = product(pitch * np.arange(-8, 9), repeat=2)
            table -= sum((hole.translate((x, y, 0)) for x, y in places), Manifold())
        solids.append((table, 'table'))
        if rng.random() < 0.25:
            solids.append((cuboid((5, 0.1, 3), (0, half[1] + 0.05, 0)), 'wall 2'))
            scene.max_azimuth = min(scene.max_azimuth, 70)
    for angle in rng.uniform(0, 360, rng.integers(6)):
        size = rng.uniform((0.1, 0.1, 0.3), (0.5, 1, 1.6))
        piece = cuboid(size, (rng.uniform(1.85, 2.3), 0, floor + size[2] / 2))
        solids.append((piece.rotate((0, 0, angle)), rng.choice(['plastic', 'wall'])))
    scene.fixed.append(Body(Shape.of('room', solids, [])))
    if scene.container != 'shelf' and rng.random() < (0.7 if scene.kind == 'empty' else 0.2):
        for layer in range(1, rng.integers(2, 5)):
            size = half.min() * rng.uniform(0.3, 1.1, 2)
            mat = Shape.of('poster', [(cuboid((*size, 1e-4)), rng.choice(['poster', 'table']))], [])
            room = (half - np.hypot(*size) / 2).clip(0, reach)
            at = np.append(rng.uniform(-room, room), top + 1e-4 * layer)
            scene.fixed.append(Body(mat, at, _yaw(rng.uniform(0, 7))))


def random_camera(scene: Scene, rng: Generator) -> Camera:
    focal = log_uniform(400, 1000, rng)
    centre = rng.normal(np.array(SIZE) / 2, 6).tolist()
    width = scene.area.max() * log_uniform(0.85, 1.3 if scene.container == 'shelf' else 1.9, rng)
    distance = np.clip(width * focal / SIZE[0], *DISTANCES)
    target = np.append(rng.normal(0, 0.08 * scene.area), 0)
    if scene.things:
        target[2] = np.median([each.position[2] for each in scene.things])
    azimuth = rng.uniform(-1, 1) * scene.max_azimuth
    if scene.container == 'shelf':
        target += (0, -0.2 * scene.area[1], 0.03)
    elif scene.container and rng.random() < 0.6:  # Cameras are mostly mounted square to a bin.
        azimuth = rng.normal(0, 5)
    low, high = scene.elevations
    elevation = high - (high - low) * rng.random() ** (1.6 if high == 90 and low > 40 else 1)
    rotation = looking_from(np.radians(azimuth - 90), np.radians(elevation))
    position = target - min(distance + target[2] / 2, DISTANCES[1]) * rotation[2]
    roll = rng.uniform(0, 7) if rng.random() < 0.06 else rng.normal(0, 0.05)
    return Camera(Intrinsics(focal, focal, *centre), position, _yaw(roll) @ rotation)


def looking_at(
    target: np.ndarray, azimuth: float, elevation: float, distance: float, intrinsics: Intrinsics
) -> Camera:
    """Upright. The angles are in radians."""
    rotation = looking_from(azimuth, elevation)
    return Camera(intrinsics, target - distance * rotation[2], rotation)


def random_gripper(scene: Scene, camera: Camera, rng: Generator) -> Body:
    """Two fingers or a suction cup: on the camera's wrist, or reaching into the scene."""
    length, width, opening = rng.uniform((0.04, 0.012, 0.01), (0.1, 0.028, 0.045))
    palm = cuboid((0.11, rng.uniform(0.03, 0.07), 0.06), (0, 0, -length - 0.03), 0.008)
    solids = [(palm, 'plastic'), (rod(rng.uniform(0.025, 0.045), -0.7, -length - 0.06), 'part')]
    if rng.random() < 0.25:
        solids.append((rod(0.007, -length, -0.01), 'metal'))
        solids.append((shapes.lathe([(0.007, -0.02), (width, 0)]), 'plastic 2'))
    else:
        for x in (-opening, opening):
            solids.append((cuboid((0.012, width, length), (x, 0, -length / 2), 0.002), 'part 2'))
            solids.append((cuboid((0.015, width + 0.002, 0.02), (x, 0, -0.009)), 'plastic 2'))
    shape = Shape.of('gripper', solids, [])
    top = max((each.bounds()[1, 2] for each in scene.things), default=0.1)
    free = float(np.linalg.norm(camera.position) - scene.area.max() / 2)
    if scene.container == 'shelf' or (free > 0.2 and rng.random() < 0.55):
        ahead = min(rng.uniform(0.14, 0.24), max(0.8 * free, 0.1))
        down = ahead * rng.uniform(0.3, 0.8) * SIZE[1] / 2 / camera.intrinsics.fy
        tilt = Rotation.from_euler('x', rng.uniform(0.5, 0.9)).as_matrix()
        position = camera.position + (0, down, ahead) @ camera.rotation
        return Body(shape, position, camera.rotation.T @ tilt)
    tilt = Rotation.from_euler('zxz', rng.uniform((0, 2.2, 0), (7, 3, 7))).as_matrix()
    return Body(shape, np.append(rng.uniform(-0.4, 0.4, 2) * scene.area, top + 0.02), tilt)

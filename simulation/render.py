"""Ray-trace a view with Embree: colour with soft shadows and one bounce, depth and instance ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene
from numpy.random import Generator, default_rng

from simulation.materials import PAGE, Material, random_material
from simulation.physics import Body
from simulation.scenes import SIZE, Camera
from simulation.sensor import sense_depth
from simulation.shapes import CORNERS, Part, log_uniform, unit
from triathlon_ros.frames.frame import Frame

GAMMA = 2.2
# In metres. What is further along a ray casts no shadow, so that light gets into the room.
REACH = 0.6
# Each pixel of a square of this side sends its rays another way, and they share the results.
TILE = 4

# Vectors are stored as 3 x height x width, which NumPy works on fastest.


@dataclass(frozen=True, eq=False)
class View:
    color: np.ndarray  # RGB
    depth: np.ndarray  # metres
    ids: np.ndarray


class Tracer:
    """Casts rays at triangles."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._scene = EmbreeScene(robust=True)
        TriangleMesh(self._scene, np.array(vertices, np.float32), np.array(faces, np.int32))

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """For each ray: the face or -1, the distance in lengths of its direction, and u and v."""
        rays = [cv2.merge(list(each)).reshape(-1, 3) for each in (origins, directions)]
        found = self._scene.run(*rays, output=1)
        return [found[name].reshape(directions.shape[1:]) for name in ('primID', 'tfar', 'u', 'v')]


def render(
    bodies: Mapping[Body, int],
    materials: Mapping[Part, Material],
    camera: Camera,
    rng: Generator,
) -> View:
    """`bodies` maps each to its instance id. All is computed in the camera's frame."""
    placed = [(body, part) for body in bodies for part in body.shape.parts]
    pages = {part: page for page, part in enumerate(dict.fromkeys(part for _, part in placed))}
    triangles, attributes = [], []
    for body, part in placed:
        rotation, translation = pose_in(camera, body)
        triangles.append((part.vertices @ rotation.T + translation)[part.faces])
        attributes.append(np.dstack([part.normals @ rotation.T, materials[part].uv]))
    corners = np.vstack(triangles).reshape(-1, 3)
    tracer = Tracer(corners, np.arange(len(corners)).reshape(-1, 3))
    owners = np.repeat(np.arange(len(placed)), [len(each) for each in triangles])

    rays = _rays(camera, np.arange(SIZE[0]), np.arange(SIZE[1]))
    faces, depth, u, v = tracer.cast(np.zeros_like(rays), rays)
    depth[faces < 0] = 0
    faces, w = faces.astype(np.intp), 1 - u - v
    table = np.ascontiguousarray(np.vstack(attributes).T, np.float32)
    values = np.array(
        [a.take(faces) * w + b.take(faces) * u + c.take(faces) * v for a, b, c in table]
    )
    normals, views = _unit(values[:3]), _unit(-rays)
    normals *= np.copysign(np.float32(1), _dot(normals, views) + 0.15)

    used = [materials[part] for part in pages]
    face_pages = np.array([pages[part] for _, part in placed])[owners]
    page = face_pages.take(faces)
    finish = np.array([(x.gloss, x.shininess, x.metallic) for x in used], np.float32).T
    gloss, shininess, metallic = finish.take(page, axis=1)
    albedo = _albedo(used, page, values[3:])
    means = np.array([x.texture[::16, ::16].mean(axis=(0, 1)) / 255 for x in used]) ** GAMMA
    owner = owners.take(faces)

    points = rays * depth + normals * 3e-4
    lamp = _random_lamp(camera, float(np.median(depth[::8, ::8])), rng)
    to_lamp = lamp[:, None, None] - points
    falloff = 1 / _dot(to_lamp, to_lamp)
    falloff = (falloff / np.median(falloff[::8, ::8])).clip(0.15, 2.5)
    to_lamp = _unit(to_lamp)
    bounce = means.T.astype(np.float32).take(face_pages, axis=1)
    # Light varies slowly, so a quarter of the pixels sample it.
    some = np.s_[..., ::2, ::2]
    light = _incoming(tracer, points[some], normals[some], to_lamp[some], bounce, rng)
    guide = np.array([*normals, owner, 10 * np.log(depth + 0.01)], np.float32)
    light = _enlarged(_shared(light, guide[some]), guide)

    up = camera.rotation[:, 2].astype(np.float32)[:, None, None]
    sky = light[:3] * (0.8 + 0.2 * _dot(normals, up))
    power = (log_uniform(0.15, 3, rng) * np.exp(rng.normal(0, 0.04, (3, 1, 1)))).astype(np.float32)
    direct = light[3] * falloff * _dot(normals, to_lamp).clip(min=0)
    glint = np.exp(shininess * (_dot(normals, _unit(to_lamp + views)) - 1))
    facing = _dot(normals, views).clip(0, 1)
    mirrored = _surroundings(2 * facing * normals - views, rng)
    sheen = gloss * (0.06 + 0.8 * np.square(np.square(1 - facing))) * mirrored
    radiance = albedo * (sky + power * direct) * (1 + metallic * (mirrored - 1))
    radiance += sky * sheen + power * (direct * gloss * glint * (0.3 + shininess / 80))
    ids = np.array([bodies[body] for body, _ in placed], np.uint16).take(owner)
    return View(_photographed(radiance, rng), depth, ids * (depth > 0))


class Studio:
    """Takes RGB-D frames under one light, in which each part keeps its look."""

    def __init__(self, photos: Sequence[np.ndarray], rng: Generator, quality: float) -> None:
        self._photos, self._rng, self._materials = photos, rng, dict[Part, Material]()
        self.relight(quality)

    def relight(self, quality: float) -> None:
        """`quality` is that of depth, from 0 to 1."""
        self._light, self._quality = int(self._rng.integers(2**31)), quality

    def photograph(
        self, fixed: Sequence[Body], things: Sequence[Body], camera: Camera
    ) -> tuple[Frame, np.ndarray]:
        """With the number of each pixel's thing, from 1."""
        bodies = dict.fromkeys(fixed, 0) | {body: n for n, body in enumerate(things, 1)}
        for part in (part for body in bodies for part in body.shape.parts):
            if part not in self._materials:
                self._materials[part] = random_material(part, self._photos, self._rng)
        view = render(bodies, self._materials, camera, default_rng(self._light))
        noise, lens = default_rng([self._light, int(view.ids.sum())]), camera.intrinsics
        depth = sense_depth(view.depth, lens.fx, noise, self._quality, color=view.color)
        return Frame(view.color, depth, lens), view.ids


def pose_in(camera: Camera, body: Body) -> tuple[np.ndarray, np.ndarray]:
    """The rotation and translation from the body's frame to the camera's."""
    return camera.rotation @ body.rotation, camera.rotation @ (body.position - camera.position)


def visible_share(body: Body, alone: Tracer, camera: Camera, mask: np.ndarray) -> float:
    """Of the pixels that it would cover in an endless, empty picture. A large one is sampled."""
    rotation, translation = pose_in(camera, body)
    corners = (CORNERS * body.shape.extent / 2) @ rotation.T + translation
    corners[:, 2] = corners[:, 2].clip(min=0.02)
    pixels = (corners / corners[:, 2:] @ camera.intrinsics.matrix().T)[:, :2]
    low, high = pixels.min(axis=0).astype(int) - 1, pixels.max(axis=0).astype(int) + 2
    steps = (high - low) // 64 + 1
    columns, rows = map(np.arange, low, high, steps)
    rays = np.tensordot(rotation.T, _rays(camera, columns, rows), 1).astype(np.float32)
    eye = np.ones_like(rays) * (-translation @ rotation).astype(np.float32)[:, None, None]
    y, x = np.nonzero(alone.cast(eye, rays)[0] >= 0)
    padded = np.pad(mask, 1)
    seen = padded[(rows[y] + 1).clip(0, SIZE[1] + 1), (columns[x] + 1).clip(0, SIZE[0] + 1)]
    return float(seen.sum() / max(len(seen), 1))


def _rays(camera: Camera, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    k = camera.intrinsics
    x, y = np.meshgrid((columns - k.cx) / k.fx, (rows - k.cy) / k.fy)
    return np.array([x, y, np.ones_like(x)], np.float32)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(_dot(vectors, vectors) + 1e-12)


def _albedo(materials: Sequence[Material], page: np.ndarray, uv: np.ndarray) -> np.ndarray:
    x, y = np.abs(uv - 2 * np.round(uv / 2)) * (PAGE - 1)
    # OpenCV maps at most 32,767 rows, so the textures lie in two columns.
    textures = [each.texture for each in materials]
    half = (len(textures) + 1) // 2
    atlas = np.hstack([np.vstack(textures[:half]), np.vstack(textures[-half:])])
    is_right = page >= half
    x += (is_right * PAGE).astype(np.float32)
    y += ((page - is_right * (len(textures) - half)) * PAGE).astype(np.float32)
    linear = (0.01 + 0.9 * np.linspace(0, 1, 256) ** GAMMA).astype(np.float32)
    return np.array(cv2.split(cv2.LUT(cv2.remap(atlas, x, y, cv2.INTER_LINEAR), linear)))


def _random_lamp(camera: Camera, distance: float, rng: Generator) -> np.ndarray:
    """Beside the camera, or somewhere above the scene."""
    if rng.random() < 0.2:
        return rng.normal((0, -0.1, -0.1), 0.12).astype(np.float32)
    direction = unit(camera.rotation[:, 2] + rng.normal((0, 0, -0.5), 0.55))
    return ((0, 0, distance) + direction * rng.uniform(0.8, 2.5)).astype(np.float32)


def _incoming(
    tracer: Tracer,
    points: np.ndarray,
    normals: np.ndarray,
    to_lamp: np.ndarray,
    bounce: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """One sample a pixel of the ambient light's three channels, and of whether the lamp is seen."""
    order = rng.permutation(TILE**2).reshape(TILE, TILE)
    z, angle = (2 * order + 1) / TILE**2 - 1, order * np.pi * (3 - 5**0.5) + rng.uniform(0, 7)
    sphere = np.array([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])
    spread = np.tile(sphere.astype(np.float32), np.array(points.shape[1:]) // TILE)
    faces, distances, *_ = tracer.cast(points, _unit(normals + 0.97 * spread))
    hidden = (faces >= 0) * (1 - np.square(distances.clip(max=REACH) / REACH))
    ambient = 1 - hidden * (0.95 - 0.5 * bounce.take(faces, axis=1))
    faces, distances, *_ = tracer.cast(points, to_lamp + log_uniform(0.02, 0.3, rng) * spread)
    return np.array([*ambient, (faces < 0) | (distances > REACH)], np.float32)


def _shared(light: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Averaged over a tile, among neighbours on the same surface: those alike in `guide`."""
    for step, is_down in ((1, False), (1, True), (2, False), (2, True)):
        ends = slice(step, None), slice(-step)
        one, other = ((..., end, slice(None)) if is_down else (..., end) for end in ends)
        difference = guide[one] - guide[other]
        is_alike = np.einsum('chw,chw->hw', difference, difference) < 0.5
        flow = (light[one] - light[other]) * (is_alike * np.float32(0.25))
        light[one] -= flow
        light[other] += flow
    return light


def _enlarged(light: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """To twice the size. A pixel at an edge takes the nearby sample that is most like it."""
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) / 2 for side in SIZE))
    key = guide[0] + 1.7 * guide[1] + 4 * guide[3] + guide[4]
    rows, columns = np.nonzero(cv2.morphologyEx(key, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0.4)
    down, across = np.mgrid[-1:2, -1:2].reshape(2, -1, 1)
    near_y = (rows // 2 + down).clip(0, light.shape[1] - 1)
    near_x = (columns // 2 + across).clip(0, light.shape[2] - 1)
    unlike = np.abs(key[2 * near_y, 2 * near_x] - key[rows, columns]) + 0.05 * np.hypot(
        down, across
    )
    best = unlike.argmin(axis=0), np.arange(len(rows))
    x[rows, columns], y[rows, columns] = near_x[best], near_y[best]
    border = cv2.BORDER_REPLICATE
    return np.array([cv2.remap(each, x, y, cv2.INTER_LINEAR, None, border) for each in light])


def _surroundings(directions: np.ndarray, rng: Generator) -> np.ndarray:
    """The brightness of the room that shiny surfaces mirror: about 1, with bright patches."""
    first, second = rng.normal(0, 3, (2, 3, 1, 1)).astype(np.float32)
    return 0.8 * np.exp(0.7 * (np.sin(_dot(directions, first)) + np.cos(_dot(directions, second))))


def _photographed(radiance: np.ndarray, rng: Generator) -> np.ndarray:
    """With a camera's exposure, white balance, vignette, blur, sharpening and noise."""
    x, y = (np.linspace(-1, 1, side, dtype=np.float32) for side in SIZE)
    radiance *= 1 - rng.uniform(0, 0.22) * (x * x + y[:, None] ** 2)
    sample = radiance[:, ::8, ::8]
    level = 0.5 * sample.mean() + 0.2 * np.percentile(sample, 97)
    gains = log_uniform(0.16, 0.55, rng) / level * np.exp(rng.normal(0, 0.035, 3))
    gains *= np.exp(rng.normal(0, 0.12) * np.array([1, 0, -1]))
    saturation = rng.uniform(0.75, 1.15)
    mix = gains[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    picture = cv2.transform(cv2.merge(list(radiance)), mix).clip(1e-5, 1.5)
    across, down = rng.uniform(0.65, 1.05) + (rng.random(2) < 0.08) * rng.uniform(0, 1.5, 2)
    picture = 255 * picture ** (rng.uniform(0.85, 1.35) / GAMMA)
    picture = cv2.GaussianBlur(picture, (0, 0), across, sigmaY=down)
    grain = rng.standard_normal((SIZE[1] * 2 // 3, SIZE[0] * 2 // 3, 3), np.float32)
    picture += cv2.resize(grain, SIZE) * log_uniform(0.7, 6, rng)
    picture += 0.7 * rng.random() ** 2 * (picture - cv2.GaussianBlur(picture, (0, 0), 1.6))
    return picture.clip(0, 255).astype(np.uint8)

"""What the cases ask about: generated meshes, frames, scenes and a sequence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, cycle, islice
from pathlib import Path

import cv2
import numpy as np
import trimesh
from numpy.random import Generator, default_rng
from trimesh import creation

from tools.scenes import cluttered_scene
from tools.sequences import Shot, moving_scene
from triathlon_ros.datasets import bop
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.datasets.sample import Dataset, InMemory, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.inference.streams import Size
from triathlon_ros.rendering.sensor import with_depth_holes
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.teach_meshes import taught_task

SIZES = {'640x480': (640, 480), '1280x720': (1280, 720), '1920x1080': (1920, 1080)}
ROUND = ('object', 'pose', 'scene')
TASK = 'things'
MESHES, IN_A_SCENE, MIN_VISIBLE, MIN_OVERLAP = 21, 5, 0.5, 0.5
FINEST, PATCHES = 12.0, 14  # a mesh's longest edge in millimetres, and its areas of one colour


def camera_frame(size: Size = (640, 480)) -> Frame:
    """Coloured blotches before an uneven wall, with a tenth of the depth missing."""
    rng = default_rng(0)
    color = cv2.resize(rng.integers(0, 256, (24, 32, 3), np.uint8), size)
    depth = cv2.resize(rng.uniform(1, 4, (6, 8)).astype(np.float32), size)
    intrinsics = Intrinsics(0.8 * size[0], 0.8 * size[0], size[0] / 2, size[1] / 2)
    return with_depth_holes(Frame(color, depth, intrinsics, frame_id='camera'), 0.1, rng)


def box_in(frame: Frame) -> Box:
    width, height = frame.size
    return Box(width // 3, height // 4, width // 4, height * 2 // 5)


def round_of(frame: Frame) -> list[Question]:
    return [Question(kind=kind, box=None if kind == 'scene' else box_in(frame)) for kind in ROUND]


def boxes_of(frame: Frame, count: int) -> list[Question]:
    """For the object in each of so many boxes, which all differ."""
    box = box_in(frame)
    return [Question(kind='object', box=replace(box, x=box.x + 3 * n)) for n in range(count)]


def resized(frame: Frame, size: Size) -> Frame:
    """As wide a view, cut to the size's shape."""
    assert frame.depth is not None and frame.intrinsics
    scale = size[0] / frame.size[0]
    top = round((frame.size[1] - size[1] / scale) / 2)
    rows = slice(top, frame.size[1] - top)
    return Frame(
        cv2.resize(frame.color[rows], size),
        cv2.resize(frame.depth[rows], size, interpolation=cv2.INTER_NEAREST_EXACT),
        replace(frame.intrinsics, cy=frame.intrinsics.cy - top).scaled(scale, scale),
    )


def generated_meshes(folder: Path, labels: Sequence[str] = ()) -> Dataset:
    labels = labels or [f'thing_{number}' for number in range(MESHES)]
    for label, shape in zip(labels, _shapes(), strict=False):
        shape.export(folder / f'{label}.ply')
    return read_models(folder)


def taught(meshes: Dataset, folder: Path, backbone: Path | None) -> Path:
    file = folder / f'{TASK}.safetensors'
    write_task(taught_task(meshes, load_backbone(backbone).id), file)
    return file


def rendered_scenes(meshes: Dataset, scenes: int) -> list[list[Sample]]:
    """For each, the objects that are at least half visible."""
    labels = {model.mesh: label for label, model in meshes.models.items()}
    rng, order, rendered = default_rng(0), cycle(labels), list[list[Sample]]()
    for _ in range(4 * scenes):
        frame, shown = cluttered_scene([*islice(order, IN_A_SCENE)], rng)
        source, samples = InMemory(frame), []
        for each in shown:
            if each.visible >= MIN_VISIBLE:
                at = each.placement
                sample = Sample(source, labels[at.mesh], '', each.box, at.rotation)
                samples.append(replace(sample, translation=at.translation))
        if samples:
            rendered.append(samples)
        if len(rendered) == scenes:
            return rendered
    raise BadData(f'the meshes of {meshes.path} are too large or too small for a table')


def meshes_and_scenes(
    data: Path | None, folder: Path, scenes: int
) -> tuple[Dataset, list[list[Sample]]]:
    """BOP data gives evenly spaced frames of its own. Other meshes are rendered."""
    if data and not data.exists():
        raise BadData(f'{data} does not exist')
    if not (data and data.is_dir() and bop.matches(data)):
        meshes = read_models(data) if data else generated_meshes(folder)
        return meshes, rendered_scenes(meshes, scenes)
    dataset = bop.read(data)
    samples = dataset.test or dataset.train
    sources = [*dict.fromkeys(each.source for each in samples if each.source.has_depth)]
    if not sources:
        raise BadData(f'{data} has no frames with depth; give its models/ to render some')
    spaced = dict.fromkeys(sources[step * len(sources) // scenes] for step in range(scenes))
    return read_models(data / 'models'), [[s for s in samples if s.source == f] for f in spaced]


def staged(folder: Path, backbone: Path | None, rate: float) -> tuple[Path, list[Shot]]:
    """A task file, and a sequence in which two cans cross, a boat is lifted and a carton hides."""
    dataset = generated_meshes(folder, ('boat', 'carton', 'can'))
    meshes = [dataset.models[label].mesh for label in ('can', 'boat', 'carton')]
    return taught(dataset, folder, backbone), list(moving_scene(meshes, rate))


def ids_of(shots: Sequence[Shot], answers: Sequence[Answer]) -> list[list[int]]:
    """For each thing, its id in each frame; 0 where no detection lies on it."""

    def id_in(shot: Shot, answer: Answer, index: int) -> int:
        shown, detections = shot.shown[index], answer.detections or ()
        overlaps = {each.id: each.box.overlap(shown.box) for each in detections}
        best = max(overlaps, key=overlaps.__getitem__, default=0)
        is_its_own = best and overlaps[best] > MIN_OVERLAP and shown.visible > MIN_VISIBLE
        return best if is_its_own else 0

    pairs = list(zip(shots, answers, strict=True))
    return [[id_in(*pair, index) for pair in pairs] for index in range(len(shots[0].shown))]


def _shapes() -> Iterator[trimesh.Trimesh]:
    """In millimetres: the tugboat, and then ever more, the same in every run."""
    yield tugboat()
    makers = _carton, _can, _bottle, _mug, _tool
    for number in count():
        rng = default_rng(number)
        yield _textured(makers[number % len(makers)](rng), rng)


def _carton(rng: Generator) -> trimesh.Trimesh:
    return creation.box(rng.uniform((30, 70, 90), (70, 150, 210)))


def _can(rng: Generator) -> trimesh.Trimesh:
    return creation.cylinder(rng.uniform(32, 52), rng.uniform(40, 140))


def _bottle(rng: Generator) -> trimesh.Trimesh:
    profile = [(0, 0), (1, 0), (1, 0.6), (0.35, 0.8), (0.35, 1), (0, 1)]
    bottle = creation.revolve(np.multiply(profile, rng.uniform((35, 150), (50, 250))))
    return bottle.apply_scale((1, rng.uniform(0.55, 0.8), 1))


def _mug(rng: Generator) -> trimesh.Trimesh:
    radius, height = rng.uniform((36, 75), (55, 130))
    profile = [(0, 0), (1, 0), (1, 1), (0.9, 1), (0.9, 0.06), (0, 0.06)]
    cup = creation.revolve(np.multiply(profile, (radius, height)))
    handle = creation.box((30, 12, 0.6 * height)).apply_translation((radius + 13, 0, height / 2))
    return trimesh.util.concatenate([cup, handle])


def _tool(rng: Generator) -> trimesh.Trimesh:
    length, width, height = rng.uniform((110, 35, 90), (190, 55, 160))
    grip = creation.cylinder(0.4 * width, height).apply_translation((length / 4, 0, height / 2))
    return trimesh.util.concatenate([creation.box((length, width, width)), grip])


def _textured(shape: trimesh.Trimesh, rng: Generator) -> trimesh.Trimesh:
    fine = shape.subdivide_to_size(FINEST)
    middles = rng.uniform(fine.bounds[0], fine.bounds[1], (PATCHES, 3))
    nearest = np.linalg.norm(fine.triangles_center[:, None] - middles, axis=2).argmin(axis=1)
    fine.visual.face_colors = rng.integers(20, 236, (PATCHES, 3), np.uint8)[nearest]
    return fine

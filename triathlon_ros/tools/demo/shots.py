"""What the demo shows the node, and what it asks."""

from __future__ import annotations

import importlib.util
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.frames.frame import Box, Frame, Intrinsics

NYU_CAMERA = Intrinsics(518.86, 519.47, 325.58, 253.74)
# Middlebury's calibration of the motorcycle pair, at the size that scikit-image ships.
MOTORCYCLE_CAMERA = Intrinsics(994.978, 994.978, 311.193, 254.877)
MOTORCYCLE_BASELINE, MOTORCYCLE_DISPARITY_OFFSET = 0.193001, 31.086
MOTORCYCLE_BOX = Box(90, 70, 600, 390)
HEADINGS = range(20, 360, 60)


@dataclass(frozen=True, eq=False)
class Truth:
    label: str
    rotation: np.ndarray | None = None
    origin: np.ndarray | None = None


@dataclass(frozen=True)
class Question:
    kind: str
    box: Box | None = None
    task: str = ''
    truth: Truth | None = None


@dataclass(frozen=True)
class Shot:
    title: str
    frame: Frame
    questions: list[Question]


def labelled_shots(data: Path) -> list[Shot]:
    """Evenly spaced test frames, so that they aren't picked for being answered well."""
    shots = []
    boxes = read_dataset(data / 'nyuv2', 'object').test
    for scene in _spaced(read_dataset(data / 'nyuv2', 'scene').test, 3):
        frame = replace(scene.source.load(), intrinsics=NYU_CAMERA)
        things = [sample for sample in boxes if sample.source == scene.source][:3]
        questions = [Question('scene', truth=Truth(scene.label)), *_about('object', things, frame)]
        questions.append(Question('detect'))
        shots.append(Shot(f'NYUv2 {Path(str(scene.source)).name}', frame, questions))
    for crop in _spaced(read_dataset(data / 'linemod_crops', 'pose').test, 2):
        frame = crop.source.load()
        shots.append(Shot('LineMOD test crop', frame, _about('pose', [crop], frame)))
    occluded = read_dataset(data / 'lmo_frames', 'pose').test
    source = _spaced(occluded, 1)[0].source
    known = [s for s in occluded if s.source == source and not s.label.startswith('obj_')]
    frame = source.load()
    return [*shots, Shot('LineMOD, another arrangement', frame, _about('pose', known, frame))]


def unlabelled_shots() -> list[Shot]:
    """The tugboat, turning in a real frame. Where nothing can cast rays, that frame alone."""
    shot = motorcycle_shot()
    if not importlib.util.find_spec('embreex'):
        return [shot]
    from triathlon_ros.tools.demo.staging import with_tugboat

    shots = []
    for degrees in HEADINGS:
        frame, box, placed = with_tugboat(shot.frame, math.radians(degrees))
        pose = Question(
            'pose', box, 'tugboat', Truth('tugboat', placed.rotation, placed.translation)
        )
        title = f'A motorcycle (Middlebury), and a rendered tugboat at {degrees} deg'
        shots.append(Shot(title, frame, [*shot.questions[:-1], pose]))
    return shots


def motorcycle_shot() -> Shot:
    from skimage.data import stereo_motorcycle

    color, _, disparity = stereo_motorcycle()
    depth = MOTORCYCLE_CAMERA.fx * MOTORCYCLE_BASELINE / (disparity + MOTORCYCLE_DISPARITY_OFFSET)
    questions = [
        Question('scene'),
        Question('object', MOTORCYCLE_BOX, 'imagenet'),
        Question('detect'),
        Question('pose', MOTORCYCLE_BOX),
    ]
    frame = Frame(color, depth.astype(np.float32), MOTORCYCLE_CAMERA)
    return Shot('A motorcycle (Middlebury), which is none of the pose objects', frame, questions)


def _spaced(samples: list[Sample], count: int) -> list[Sample]:
    return [samples[len(samples) * (2 * step + 1) // (2 * count)] for step in range(count)]


def _about(kind: str, samples: list[Sample], frame: Frame) -> list[Question]:
    return [
        Question(kind, s.box_in(frame), truth=Truth(s.label, s.rotation, s.translation))
        for s in samples
    ]

"""What the demo shows the node, and what it asks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.frames.frame import Box, Frame, Intrinsics

NYU_CAMERA = Intrinsics(518.86, 519.47, 325.58, 253.74)
# Middlebury's calibration of the motorcycle pair, at the size that scikit-image ships.
MOTORCYCLE_CAMERA = Intrinsics(994.978, 994.978, 311.193, 254.877)
MOTORCYCLE_BASELINE, MOTORCYCLE_DISPARITY_OFFSET = 0.193001, 31.086
MOTORCYCLE_BOX = Box(90, 70, 600, 390)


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
    """The middle test frame of three sets, so that they aren't picked for being answered well."""
    scene = _middle(read_dataset(data / 'nyuv2', 'scene').test)
    room = replace(scene.source.load(), intrinsics=NYU_CAMERA)
    things = [s for s in read_dataset(data / 'nyuv2', 'object').test if s.source == scene.source]
    about_the_room = [
        Question('scene', truth=Truth(scene.label)),
        *_about('object', things[:3], room),
        Question('detect'),
    ]
    table = _middle(read_dataset(data / 'tabletop', 'detect').test).source.load()
    occluded = read_dataset(data / 'lmo_frames', 'pose').test
    source = _middle(occluded).source
    known = [s for s in occluded if s.source == source and not s.label.startswith('obj_')]
    desk = source.load()
    return [
        Shot('A room (NYUv2)', room, about_the_room),
        Shot('A table (HOTS)', table, [Question('detect', task=FINDER)]),
        Shot('Rotations from colour alone (LineMOD)', desk, _about('pose', known, desk)),
    ]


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


def _middle(samples: list[Sample]) -> Sample:
    return samples[len(samples) // 2]


def _about(kind: str, samples: list[Sample], frame: Frame) -> list[Question]:
    return [
        Question(kind, s.box_in(frame), truth=Truth(s.label, s.rotation, s.translation))
        for s in samples
    ]

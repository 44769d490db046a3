"""A sample as one training step sees it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from triathlon_ros.datasets.sample import Sample, Thing
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.rotations import ray_to_camera


@dataclass(frozen=True, eq=False)
class View:
    frame: Frame
    box: Box
    rotation: np.ndarray | None = None  # object to the frame of the box's ray
    silhouette: np.ndarray | None = None
    things: tuple[Thing, ...] = ()

    @classmethod
    def of(cls, sample: Sample, with_depth: bool) -> View:
        frame = sample.source.load(with_depth)
        box = sample.box_in(frame)
        rotation = sample.rotation
        if rotation is not None and frame.intrinsics is not None:
            rotation = ray_to_camera(box, frame.intrinsics).T @ rotation
        return cls(frame, box, rotation, sample.silhouette(frame), sample.things)

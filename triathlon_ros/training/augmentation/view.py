"""A sample as one training step sees it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from triathlon_ros.datasets.sample import Sample, Thing
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.lens import ray_to_camera


@dataclass(frozen=True, eq=False)
class View:
    frame: Frame
    box: Box
    rotation: np.ndarray | None = None  # object to the frame of the box's ray
    silhouette: np.ndarray | None = None
    things: tuple[Thing, ...] = ()
    # From this frame's pixels to the sample's own box, which spans -1..1.
    to_sample: np.ndarray = field(default_factory=lambda: np.eye(3))

    @classmethod
    def of(cls, sample: Sample, with_depth: bool) -> View:
        frame = sample.source.load(with_depth)
        box = sample.box_in(frame)
        rotation = sample.rotation
        if rotation is not None and frame.intrinsics is not None:
            rotation = ray_to_camera(box, frame.intrinsics).T @ rotation
        to_sample = np.linalg.inv(spanning(box))
        return cls(frame, box, rotation, sample.silhouette(frame), sample.things, to_sample)


def spanning(box: Box) -> np.ndarray:
    """The matrix that takes -1..1 to the box, on both axes."""
    half_width, half_height = box.width / 2, box.height / 2
    return np.array(
        [[half_width, 0, box.x + half_width], [0, half_height, box.y + half_height], [0, 0, 1]]
    )

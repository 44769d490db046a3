"""A task in memory: what it says about itself, its streams and its heads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from triathlon_ros.errors import BadInput, BadTaskFile
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.backbone import FEATURES, Backbone, BackboneId
from triathlon_ros.tasks.examples import Examples, ExamplesInfo
from triathlon_ros.tasks.object_model import ObjectModel, Symmetry, surface_tensors

KINDS = ('object', 'scene', 'pose', 'detect')
# Those that are asked about a box, and those that may keep their labels' meshes.
BOXED_KINDS, MESH_KINDS = ('object', 'pose'), ('pose', 'detect')

# The streams whose features a modality's head reads, in order.
MODALITIES: dict[str, tuple[str, ...]] = {
    'rgb': ('rgb',),
    'depth': ('depth',),
    'rgbd': ('rgb', 'depth'),
    'hallucinated': ('rgb', 'hallucination'),
}
# Those that a task can be trained in. Hallucination is added to rgbd.
SENSED = ('rgb', 'depth', 'rgbd')

FORMAT_VERSION = 4
# The method of a task that has no network of its own.
TAUGHT = 'taught'
# OK means "act on this", so it must be more likely right than wrong, whatever a file allows.
MIN_SCORE = 0.5

RotationForm = Literal['6d', 'quaternion']


@dataclass(frozen=True)
class Calibration:
    """What turns one head's outputs into honest figures. Fitted on validation data."""

    temperature: Annotated[float, Meta(gt=0)] = 1.0
    min_score: Annotated[float, Meta(ge=0, le=1)] = 0.0  # below it, nothing is recognised
    error_scale: Annotated[float, Meta(gt=0)] = 1.0  # from a pose's expected error to its bound
    max_distance: Annotated[float, Meta(gt=0)] | None = None  # from the nearest label's cluster
    offset: float = 0.0  # added to a detection's logit, after the temperature
    # Times a box's squared overlap with a better one, off its logit, before the temperature.
    overlap_penalty: Annotated[float, Meta(ge=0, le=100)] = 0.0


@dataclass(frozen=True)
class TaskInfo:
    kind: str
    method: str
    labels: Annotated[tuple[str, ...], Meta(min_length=1)]
    modality: str
    inputs: dict[str, InputSpec]  # by stream
    backbone: BackboneId
    calibration: dict[str, Calibration]  # by modality, one for each head
    rotation_form: RotationForm = '6d'
    symmetries: dict[str, Symmetry] = field(default_factory=dict)  # by label
    description: str = ''
    origin: str = ''  # whose data it learned from
    terms: str = ''  # of that data
    # By label: the metres between which the longer side of a box around one can lie.
    real_sizes: dict[str, tuple[float, float]] = field(default_factory=dict)
    # By label: the least and greatest metres that its box's longer side had in training.
    sizes: dict[str, tuple[float, float]] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    accuracy: dict[str, float] = field(default_factory=dict)  # percent on validation, by modality
    int8_streams: tuple[str, ...] = ()  # those that run in int8 by default
    int8_loss: dict[str, float] = field(default_factory=dict)  # on validation, by modality
    examples: ExamplesInfo | None = None
    on_supports: bool = False  # it detects whatever stands on a surface, so depth has a say in what

    def streams_of(self, modality: str) -> tuple[str, ...]:
        """Without a third stream, a task may still answer when depth fails: from colour's."""
        return tuple(s for s in MODALITIES[modality] if s != 'hallucination' or s in self.inputs)


@dataclass(frozen=True, eq=False)
class Head:
    """A linear layer, on a picture's features or on each location's. `heads` has their meaning."""

    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        # Not a matrix product: that would wake BLAS threads, which spin beside the engine's.
        return np.einsum('of,...f->...o', self.weight, features) + self.bias


@dataclass(frozen=True, eq=False)
class Int8Scales:
    """What a stream needs to run in int8. Measured on training pictures."""

    ranges: np.ndarray  # the lowest and highest value of each of `resnet.ACTIVATIONS`
    drifts: np.ndarray  # how far rounding the weights moves each channel's mean; all but the stem's


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    info: TaskInfo
    streams: dict[str, dict[str, np.ndarray]]
    heads: dict[str, Head]  # by modality
    clusters: dict[str, Clusters] = field(default_factory=dict)  # by stream
    int8: dict[str, Int8Scales] = field(default_factory=dict)  # by stream
    format_version: int = FORMAT_VERSION  # of the file that it came from
    surfaces: dict[str, ObjectModel] = field(default_factory=dict)  # by label
    examples: Examples | None = None

    def tensors(self) -> dict[str, np.ndarray]:
        """Everything, under the names that the file uses."""
        tensors = {
            f'stream.{stream}.{name}': tensor
            for stream, edits in self.streams.items()
            for name, tensor in edits.items()
        }
        for modality, head in self.heads.items():
            tensors[f'head.{modality}.weight'] = head.weight
            tensors[f'head.{modality}.bias'] = head.bias
        for prefix, by_stream in (('clusters', self.clusters), ('int8', self.int8)):
            for stream, parts in by_stream.items():
                for part in fields(parts):
                    tensors[f'{prefix}.{stream}.{part.name}'] = getattr(parts, part.name)
        if self.examples:
            tensors |= self.examples.tensors(self.info.labels)
        return tensors | surface_tensors(self.surfaces, self.info.labels)

    @property
    def is_taught(self) -> bool:
        return self.info.method == TAUGHT

    @property
    def gives_poses(self) -> bool:
        """In 6 DoF, of its meshes."""
        return self.info.kind == 'pose' and bool(self.surfaces)

    def without_examples(self) -> Task:
        """The task that they were added to."""
        if self.info.examples is None:
            return self
        labels = self.info.labels[: self.info.examples.trained_labels]
        return replace(self, info=replace(self.info, labels=labels, examples=None), examples=None)

    def int8_at(self, stream: str, precision: str) -> Int8Scales | None:
        """The stream's scales, if it should run in int8 at this precision."""
        by_default = precision == 'auto' and stream in self.info.int8_streams
        return self.int8.get(stream) if by_default or precision == 'int8' else None

    def check_backbone(self, backbone: Backbone) -> None:
        if self.info.backbone.sha256 != backbone.id.sha256:
            raise BadTaskFile(
                f"the task '{self.name}' was made for the backbone {self.info.backbone}, "
                f'but the one loaded is {backbone.id}'
            )

    def reads_depth(self, modality: str | None = None) -> bool:
        streams = self.info.streams_of(self.checked_modality(modality))
        if self.is_taught:
            return 'depth' in streams
        return any(self.info.inputs[stream].reads_depth for stream in streams)

    def hallucinates(self, modality: str | None = None) -> bool:
        """Whether it falls back on hallucination. Asking for a modality by name insists on it."""
        return not modality and 'hallucinated' in self.heads

    def without_depth(self, modality: str | None = None) -> str:
        """The modality that it falls back on when depth fails; empty if there is none."""
        if self.is_taught and self.examples and not modality:
            return 'rgb'
        return 'hallucinated' if self.hallucinates(modality) else ''

    def least_score(self, modality: str) -> float:
        """That is OK by default."""
        return max(self.info.calibration[modality].min_score, MIN_SCORE)

    def distance_limits(self, modality: str) -> list[tuple[tuple[str, ...], float]]:
        """Streams, and how far from every label's cluster a familiar picture can be to them."""
        # Hallucinated features look familiar whatever the picture, and would outvote colour.
        also = (
            ['rgb']
            if 'hallucination' in self.info.streams_of(modality) and 'rgb' in self.heads
            else []
        )
        limits = {each: self.info.calibration[each].max_distance for each in (modality, *also)}
        return [
            (tuple(s for s in MODALITIES[each] if s in self.clusters), limit)
            for each, limit in limits.items()
            if limit
        ]

    def heeded(self, modality: str | None) -> str | None:
        """What it makes of a modality that is asked of several tasks: None if that isn't for it."""
        forbids_depth = modality == 'hallucinated' and self.reads_depth()
        return modality if modality in self.info.calibration or forbids_depth else None

    def checked_modality(self, modality: str | None) -> str:
        """`modality` if the task answers from it, or the task's own for None."""
        if modality and modality not in self.info.calibration:
            known = ', '.join(self.info.calibration)
            raise BadInput(f"the task '{self.name}' answers from {known}, not from {modality}")
        return modality or self.info.modality

    @property
    def size(self) -> int:
        """Bytes of tensors."""
        return sum(tensor.nbytes for tensor in self.tensors().values())


# Where each label's training pictures lie among a stream's features.
#
# A softmax only ranks the labels, and is often sure of a thing that is none of them. Such a thing
# usually lies far from its label's cluster.

# docs/recipes.md compares this with 16 and 256.
MAX_AXES = 64
SAMPLES_AN_AXIS = 4
MIN_VARIANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Clusters:
    """Gaussians over features of length 1, with a covariance that all labels share."""

    centers: np.ndarray  # labels x features
    axes: np.ndarray  # the directions in which the clusters are widest, a row each
    variances: np.ndarray  # along each axis, and last, in every other direction

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray, label_count: int) -> Clusters:
        points = _unit(features.astype(np.float64))
        centers = np.stack([points[labels == label].mean(axis=0) for label in range(label_count)])
        offsets = points - centers[labels]
        variances, axes = np.linalg.eigh(offsets.T @ offsets / len(points))
        others = FEATURES - min(MAX_AXES, len(points) // SAMPLES_AN_AXIS)
        kept = np.append(variances[others:], variances[:others].mean()).clip(min=MIN_VARIANCE)
        return cls(
            centers.astype(np.float16), axes.T[others:].astype(np.float16), kept.astype(np.float32)
        )

    def distances(self, features: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance to each label, which averages 1 in training."""
        centers, axes, centers_along = self._prepared
        point = _unit(features)
        # Not a matrix product: that would wake BLAS threads, which spin beside the engine's.
        along = (np.einsum('af,f->a', axes, point) - centers_along) ** 2
        others = np.sum((point - centers) ** 2, axis=1) - along.sum(axis=1)
        return np.sum(np.column_stack([along, others]) / self.variances, axis=1) / FEATURES

    @cached_property
    def _prepared(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centers, axes = self.centers.astype(np.float32), self.axes.astype(np.float32)
        return centers, axes, np.einsum('lf,af->la', centers, axes)


def nearest_distance(clusters: Mapping[str, Clusters], features: Mapping[str, np.ndarray]) -> float:
    """To the nearest label, averaged over the streams that have features."""
    by_stream = [clusters[stream].distances(values) for stream, values in features.items()]
    return float(np.mean(by_stream, axis=0).min())


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=-1, keepdims=True).clip(min=1e-12)

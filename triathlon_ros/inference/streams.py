"""The streams on an engine. Tasks whose streams are the same share one, and its passes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import Tensors
from triathlon_ros.tasks.task import Int8Scales

Size = tuple[int, int]  # width, height
EngineStream = Any  # Only the engine that made it looks inside.


class Engine(Protocol):
    """Any thread may call it."""

    description: str

    def load(self, edits: Tensors, size: Size, int8: Int8Scales | None = None) -> EngineStream:
        """With `int8`, an engine may run the stream in int8. Dropping it frees its memory."""

    def run(
        self, streams: Sequence[EngineStream], images: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """From a prepared image (channels first) for each stream to its 512 features.

        A stream with a decoder gives a row of features for each of its locations.
        """

    def leaves_room(self, stream: EngineStream) -> bool:
        """Whether a pass takes at most half of the cores, so that two are best run side by side."""


@dataclass(frozen=True, eq=False)
class Stream:
    spec: InputSpec
    on_engine: EngineStream


class Streams:
    """A stream stays loaded for as long as someone holds it."""

    def __init__(self, engine: Engine, backbone: Backbone, precision: str) -> None:
        self._engine, self.backbone, self.precision = engine, backbone, precision
        self._loaded: WeakValueDictionary[tuple[bytes, InputSpec], Stream] = WeakValueDictionary()

    def load(self, edits: Tensors, spec: InputSpec, int8: Int8Scales | None = None) -> Stream:
        """Without edits, it is the plain backbone."""
        digest = hashlib.sha256()
        for name, tensor in sorted({**edits, **(vars(int8) if int8 else {})}.items()):
            digest.update(name.encode() + tensor.tobytes())
        key = digest.digest(), spec
        stream = self._loaded.get(key) or Stream(spec, self._engine.load(edits, spec.size, int8))
        return self._loaded.setdefault(key, stream)

    def foresee(self, streams: Iterable[Stream], seen: Observation, box: Box) -> None:
        """Begin those of the box's passes that can run beside other work."""
        for each in streams:
            if (each, box) not in seen.passes and self._engine.leaves_room(each.on_engine):
                seen.passes.offer((each, box), partial(self._one, each, seen.crop(each.spec, box)))

    def features(
        self, streams: Mapping[str, Stream], seen: Observation, box: Box
    ) -> dict[str, np.ndarray]:
        """Of the box, by the streams' names."""
        self.foresee(streams.values(), seen, box)
        new = [each for each in streams.values() if (each, box) not in seen.passes]
        crops = [seen.crop(each.spec, box) for each in new]
        for each, features in zip(new, self.run(new, crops), strict=True):
            seen.passes[each, box] = features
        return {name: seen.passes[each, box] for name, each in streams.items()}

    def run(self, streams: list[Stream], crops: list[np.ndarray]) -> list[np.ndarray]:
        return self._engine.run([each.on_engine for each in streams], crops) if streams else []

    def _one(self, stream: Stream, crop: np.ndarray) -> np.ndarray:
        return self.run([stream], [crop])[0]

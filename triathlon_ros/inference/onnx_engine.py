"""The CPU engine. Streams in use have a session each; the others go through a shared graph."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any
from weakref import WeakSet

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession

from triathlon_ros.inference import onnx_graph, onnx_shared
from triathlon_ros.inference.int8 import Rounding, roundings_of
from triathlon_ros.inference.onnx_graph import Feed, decoder_inputs, decoder_model, grid_values
from triathlon_ros.inference.streams import Size
from triathlon_ros.tasks.backbone import FEATURES, Backbone
from triathlon_ros.tasks.folding import Layer, Tensors, decoder_of, is_masked, layers_of
from triathlon_ros.tasks.task import Int8Scales

# Use is forgotten by half over this many passes.
HALF_LIFE = 256
# Making a stream ready takes as long as several passes. So it must be in real use, and used
# much more than what it displaces; otherwise cycling through many tasks would rebuild them all.
MIN_USE = 16
ADVANTAGE = 2


@dataclass(eq=False)
class Resident:
    cost: float
    ready: object | None = None
    use: float = 0.0
    used_at: int = 0


class Residency:
    """Not thread-safe. `budget` takes the number of residents. A dropped one leaves by itself."""

    def __init__(self, budget: Callable[[int], float]) -> None:
        self._budget = budget
        self._loaded: WeakSet[Resident] = WeakSet()
        self._admitted: WeakSet[Resident] = WeakSet()
        self._passes = 0

    def add(self, resident: Resident) -> tuple[bool, list[Any]]:
        """Whether the caller should now make `resident` ready, and those that no longer are."""
        self._loaded.add(resident)
        self._evict(displaced := self._least_used(room=0))
        return self._admit_if_free(resident), displaced

    def admit_on_use(self, resident: Resident) -> bool:
        """Count a pass. True if the caller should now make `resident` ready."""
        self._passes += 1
        resident.use, resident.used_at = self._use_of(resident) + 1, self._passes
        if resident in self._admitted:
            return False
        if resident.use >= MIN_USE and resident.cost <= self._budget(len(self._loaded)):
            displaced = self._least_used(resident.cost)
            if ADVANTAGE * sum(map(self._use_of, displaced)) <= resident.use:
                self._evict(displaced)
        return self._admit_if_free(resident)

    def fill(self, resident: Resident, ready: object) -> None:
        """It may have been displaced while it was being made ready."""
        if resident in self._admitted:
            resident.ready = ready

    def _admit_if_free(self, resident: Resident) -> bool:
        if resident.cost <= self._free():
            self._admitted.add(resident)
        return resident in self._admitted

    def _least_used(self, room: float) -> list[Resident]:
        """As many as must go to leave `room` free. Of those used alike, the latest go first."""
        order = sorted(self._admitted, key=lambda r: (round(self._use_of(r)), -r.cost, -r.used_at))
        freed = accumulate((each.cost for each in order), initial=self._free())
        return [each for each, free in zip(order, freed, strict=False) if free < room]

    def _evict(self, residents: list[Resident]) -> None:
        for resident in residents:
            resident.ready = None
            self._admitted.remove(resident)

    def _free(self) -> float:
        return self._budget(len(self._loaded)) - sum(each.cost for each in self._admitted)

    def _use_of(self, resident: Resident) -> float:
        return resident.use * 0.5 ** ((self._passes - resident.used_at) / HALF_LIFE)


# One small image doesn't keep more threads busy, and a robot has other work for them.
MAX_THREADS = 4
# Without a budget in megabytes. A robot with few streams uses them all, so all are ready. More are
# a library, of which few are in use: each then takes one place away, down to the second number.
FEW_STREAMS, READY_AMONG_MANY = 20, 5
# Up to here, two int8 passes side by side are a third quicker than each in turn on all cores.
SMALL_PIXELS = 200 * 200
INT8_MEGABYTES, FLOAT_MEGABYTES = 16, 50


class _Stream(Resident):
    ready: InferenceSession | None

    def __init__(
        self, edits: Tensors, backbone: Backbone, size: Size, int8: Int8Scales | None, cost: float
    ) -> None:
        super().__init__(cost)
        self._edits, self._backbone, self._size, self.int8 = edits, backbone, size, int8
        # An adapter's layers are as large as the backbone, so those are made again when needed.
        self._kept_layers = layers_of(edits, backbone) if is_masked(edits) else []
        self._stem: InferenceSession | None = None
        self._roundings: list[Rounding] = []
        decoder = decoder_of(edits)
        self._decoder = _session(decoder_model(decoder, edits, size)) if decoder else None
        self._stage_shapes = decoder_inputs(decoder, size) if decoder else {}
        self.stages = len(self._stage_shapes)
        self.is_small = bool(int8) and size[0] * size[1] <= SMALL_PIXELS and thread_count() > 1

    def own_model(self) -> bytes:
        if self.int8:
            return onnx_graph.int8_model(self._layers(), self.int8, self._size, self.stages)
        return onnx_graph.float_model(self._layers(), self._size, self.stages)

    def prepare_shared(self) -> None:
        if self.int8 and self._stem is None:
            layers = self._layers()
            self._roundings = roundings_of(layers, self.int8)
            self._stem = _session(onnx_graph.stem_model(layers[0], self._size), threads=1)

    def shared_feed(self, image: np.ndarray) -> Feed:
        self.prepare_shared()
        if not (self.int8 and self._stem):
            return onnx_shared.float_feed(self._layers()) | {'image': image}
        feed = onnx_shared.int8_feed(self._layers(), self._roundings)
        return feed | grid_values(self.int8) | {'stem': self._stem.run(None, {'image': image})[0]}

    def features(self, stages: list[np.ndarray]) -> np.ndarray:
        if self._decoder is None:
            return stages[0].reshape(FEATURES)
        inputs = zip(self._stage_shapes.items(), stages, strict=True)
        (rows,) = self._decoder.run(None, {name: x.reshape(shape) for (name, shape), x in inputs})
        return rows[0].T

    def _layers(self) -> list[Layer]:
        return self._kept_layers or layers_of(self._edits, self._backbone)


class OnnxEngine:
    """`memory_budget` is the megabytes that the streams' own sessions may take."""

    def __init__(self, backbone: Backbone, memory_budget: int = 0) -> None:
        self._backbone, self._counts_megabytes = backbone, memory_budget > 0
        self._residency = Residency(lambda loaded: memory_budget or _ready_among(loaded))
        self._lock = threading.Lock()
        self._shared = cache(_shared_session)
        self.description = f'cpu (ONNX Runtime {onnxruntime.__version__}, {thread_count()} threads)'

    def load(self, edits: Tensors, size: Size, int8: Int8Scales | None = None) -> _Stream:
        megabytes = FLOAT_MEGABYTES if int8 is None else INT8_MEGABYTES
        cost = megabytes if self._counts_megabytes else 1
        stream = _Stream(edits, self._backbone, size, int8, cost)
        with self._lock:
            admitted, displaced = self._residency.add(stream)
        for each in displaced:
            each.prepare_shared()  # Now, so that no request waits for it.
        if admitted:
            self._make_ready(stream)
        return stream

    def run(self, streams: Sequence[_Stream], images: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self._run(*pair) for pair in zip(streams, images, strict=True)]

    def leaves_room(self, stream: _Stream) -> bool:
        return stream.is_small and stream.ready is not None

    def _run(self, stream: _Stream, image: np.ndarray) -> np.ndarray:
        with self._lock:
            admitted = self._residency.admit_on_use(stream)
        if admitted:
            self._make_ready(stream)
        session, feed = stream.ready, {'image': image[None]}
        if session is None:
            session = self._shared(stream.int8 is not None, stream.stages, len(image))
            feed = stream.shared_feed(image[None])
        return stream.features(session.run(None, feed))

    def _make_ready(self, stream: _Stream) -> None:
        session = _session(stream.own_model(), thread_count() // 2 if stream.is_small else 0)
        with self._lock:
            self._residency.fill(stream, session)


def _ready_among(loaded: int) -> int:
    return max(2 * FEW_STREAMS - loaded, READY_AMONG_MANY)


def _shared_session(int8: bool, stages: int, channels: int) -> InferenceSession:
    model = onnx_shared.int8_model(stages) if int8 else onnx_shared.float_model(stages, channels)
    return _session(model, shared=True)


def thread_count() -> int:
    cores = os.sched_getaffinity(0) if hasattr(os, 'sched_getaffinity') else range(MAX_THREADS)
    return min(len(cores), MAX_THREADS)


def _session(model: bytes, threads: int = 0, shared: bool = False) -> InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or thread_count()
    # An arena for each stream would be half as large as its weights. A shared graph needs one for
    # speed, and a planned pattern would double that.
    options.enable_cpu_mem_arena, options.enable_mem_pattern = shared, not shared
    # Each session has its own threads; one that spun on would slow the next stream's pass.
    options.add_session_config_entry('session.force_spinning_stop', '1')
    session = InferenceSession(model, options, providers=['CPUExecutionProvider'])
    # Kept only to rebuild the session for another provider, and as large as the weights.
    session._model_bytes = None
    return session

"""The CPU engine. Streams in use have a session each; the others go through a shared one."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession

from triathlon_ros.engines import Size, onnx_decoder, onnx_ready, onnx_shared
from triathlon_ros.engines.int8 import Rounding, roundings_of
from triathlon_ros.engines.onnx_graph import Feed, grid_values
from triathlon_ros.engines.residency import Residency, Resident
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import Layer, Tensors, decoder_of, is_masked, layers_of
from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.tasks.task import Int8Scales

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
        self._decoder = _session(onnx_decoder.model(decoder, edits, size)) if decoder else None
        self._stage_shapes = onnx_decoder.input_shapes(decoder, size) if decoder else {}
        self.stages = len(self._stage_shapes)
        self.is_small = bool(int8) and size[0] * size[1] <= SMALL_PIXELS and thread_count() > 1

    def own_model(self) -> bytes:
        if self.int8:
            return onnx_ready.int8_model(self._layers(), self.int8, self._size, self.stages)
        return onnx_ready.float_model(self._layers(), self._size, self.stages)

    def prepare_shared(self) -> None:
        if self.int8 and self._stem is None:
            layers = self._layers()
            self._roundings = roundings_of(layers, self.int8)
            self._stem = _session(onnx_ready.stem_model(layers[0], self._size), threads=1)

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

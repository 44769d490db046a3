"""The CUDA engine. It runs on a CPU too, which is how machines without a GPU test it.

A pass of one image is mostly the cost of launching its kernels, so passes are CUDA graphs. A graph
reads its weights from slots, and so serves every task that has the same input sizes.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.engines import Size
from triathlon_ros.engines.torch_weights import DeviceBackbone, PackedStream, Slot
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.decoders import Decoder
from triathlon_ros.tasks.folding import Tensors, decoder_of, image_channels
from triathlon_ros.tasks.resnet import FEATURES, Conv, stage_maps
from triathlon_ros.tasks.task import Int8Scales

# The most streams that one answer reads.
SLOTS = 2

_max_pool = partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1)


@dataclass(frozen=True)
class _Shape:
    size: Size
    channels: int
    decoder: Decoder | None

    @property
    def features(self) -> tuple[int, ...]:
        decoder = self.decoder
        return (decoder.locations(self.size), decoder.features) if decoder else (FEATURES,)


@dataclass(frozen=True, eq=False)
class _Stream:
    packed: PackedStream
    shape: _Shape


@dataclass(frozen=True)
class _Passes:
    """Passes of given shapes, with their inputs and outputs on the host."""

    images: list[np.ndarray]
    features: list[np.ndarray]
    run: Callable[[], None]


class TorchEngine:
    def __init__(self, backbone: Backbone, device: str, half: bool = True) -> None:
        self._device, self._on_gpu = torch.device(device), device == 'cuda'
        self._dtype = torch.float16 if half and self._on_gpu else torch.float32
        card = f', {torch.cuda.get_device_name()}' if self._on_gpu else ''
        self.description = f'{device} (PyTorch {torch.__version__}{card})'
        self._lock = threading.Lock()
        self._backbone = DeviceBackbone(backbone, self._device, self._dtype)
        self._slots = [Slot(self._backbone) for _ in range(SLOTS)]
        self._in_slot: WeakValueDictionary[int, _Stream] = WeakValueDictionary()
        self._passes: dict[tuple[_Shape, ...], _Passes] = {}
        if self._on_gpu:
            # Graphs never run at once, and keep nothing between runs, so they share their memory.
            self._pool = torch.cuda.graph_pool_handle()
            self._main, *self._branches = (torch.cuda.Stream() for _ in range(SLOTS))
        self._folds = [self._recorded(slot.fold) for slot in self._slots]

    def load(self, edits: Tensors, size: Size, int8: Int8Scales | None = None) -> _Stream:
        with self._lock:
            packed = self._backbone.pack(edits)
        return _Stream(packed, _Shape(size, image_channels(edits), decoder_of(edits)))

    def run(self, streams: Sequence[_Stream], images: Sequence[np.ndarray]) -> list[np.ndarray]:
        shapes = tuple(stream.shape for stream in streams)
        with self._lock:
            for index, stream in enumerate(streams):
                self._swap_in(index, stream)
            if shapes not in self._passes:
                self._passes[shapes] = self._build_passes(shapes)
            passes = self._passes[shapes]
            for buffer, image in zip(passes.images, images, strict=True):
                buffer[0] = image
            passes.run()
            if self._on_gpu:
                torch.cuda.current_stream().synchronize()
            return [each.copy() for each in passes.features]

    def leaves_room(self, stream: _Stream) -> bool:
        return False  # Its own graphs run an answer's streams side by side.

    def _swap_in(self, index: int, stream: _Stream) -> None:
        if self._in_slot.get(index) is stream:
            return
        self._in_slot.pop(index, None)
        self._slots[index].take(stream.packed)
        if stream.packed.is_masked:
            self._folds[index]()
        self._in_slot[index] = stream

    def _build_passes(self, shapes: tuple[_Shape, ...]) -> _Passes:
        on_host = partial(torch.zeros, pin_memory=self._on_gpu)
        images = [on_host(1, shape.channels, *shape.size[::-1]) for shape in shapes]
        features = [on_host(shape.features) for shape in shapes]

        layers = [slot.layers(s.decoder) for slot, s in zip(self._slots, shapes, strict=False)]

        def one(index: int) -> None:
            image = images[index].to(self._device, non_blocking=True)
            image = image.to(self._dtype, memory_format=torch.channels_last)
            result = features_of(layers[index], image, shapes[index].decoder)
            features[index].copy_(result, non_blocking=True)

        def in_turn() -> None:
            for index in range(len(shapes)):
                one(index)

        def side_by_side() -> None:
            branches = self._branches[: len(shapes) - 1]
            for index, branch in enumerate(branches, 1):
                branch.wait_stream(self._main)
                with torch.cuda.stream(branch):
                    one(index)
            one(0)
            for branch in branches:
                self._main.wait_stream(branch)

        run = self._recorded(side_by_side if self._on_gpu else in_turn)
        return _Passes(
            [image.numpy() for image in images], [each.numpy() for each in features], run
        )

    def _recorded(self, work: Callable[[], None]) -> Callable[[], None]:
        if not self._on_gpu:
            return work
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with exact if self._dtype == torch.float32 else nullcontext():
            # cuDNN picks its kernels on the first run, which can't be recorded.
            with torch.cuda.stream(self._main):
                work()
            with torch.cuda.graph(graph, self._pool, self._main, capture_error_mode='thread_local'):
                work()
        return graph.replay


def features_of(
    layers: dict[Conv, tuple[Tensor, Tensor]], image: Tensor, decoder: Decoder | None
) -> Tensor:
    def convolve(conv: Conv, x: Tensor) -> Tensor:
        return functional.conv2d(x, *layers[conv], conv.stride, conv.padding)

    def activate(conv: Conv, x: Tensor, skip: Tensor | None) -> Tensor:
        return (convolve(conv, x) if skip is None else convolve(conv, x).add_(skip)).relu_()

    def add_enlarged(coarse: Tensor, fine: Tensor, level: int) -> Tensor:
        return fine + functional.interpolate(coarse, fine.shape[2:])

    stages = stage_maps(image, convolve, activate, _max_pool)
    if decoder is None:
        return stages[-1].mean((0, 2, 3), dtype=torch.float32)
    levels = decoder.maps(stages[-decoder.stages :], convolve, add_enlarged, torch.relu_)
    return torch.cat([level[0].flatten(1).T for level in levels]).float()

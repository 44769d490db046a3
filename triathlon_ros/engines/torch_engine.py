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
from triathlon_ros.tasks.folding import Tensors
from triathlon_ros.tasks.resnet import FEATURES, Conv, stage_maps
from triathlon_ros.tasks.task import Int8Scales

# The most streams that one answer reads.
SLOTS = 2

_max_pool = partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1)


@dataclass(frozen=True, eq=False)
class _Stream:
    packed: PackedStream
    size: Size


@dataclass(frozen=True)
class _Passes:
    """Passes of given sizes, with their inputs and outputs on the host."""

    images: list[np.ndarray]
    features: np.ndarray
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
        self._passes: dict[tuple[Size, ...], _Passes] = {}
        if self._on_gpu:
            # Graphs never run at once, and keep nothing between runs, so they share their memory.
            self._pool = torch.cuda.graph_pool_handle()
            self._main, *self._branches = (torch.cuda.Stream() for _ in range(SLOTS))
        self._folds = [self._recorded(slot.fold) for slot in self._slots]

    def load(self, edits: Tensors, size: Size, int8: Int8Scales | None = None) -> _Stream:
        with self._lock:
            return _Stream(self._backbone.pack(edits), size)

    def run(self, streams: Sequence[_Stream], images: Sequence[np.ndarray]) -> list[np.ndarray]:
        sizes = tuple(stream.size for stream in streams)
        with self._lock:
            for index, stream in enumerate(streams):
                self._swap_in(index, stream)
            if sizes not in self._passes:
                self._passes[sizes] = self._build_passes(sizes)
            passes = self._passes[sizes]
            for buffer, image in zip(passes.images, images, strict=True):
                buffer[0] = image
            passes.run()
            if self._on_gpu:
                torch.cuda.current_stream().synchronize()
            return list(passes.features.copy())

    def _swap_in(self, index: int, stream: _Stream) -> None:
        if self._in_slot.get(index) is stream:
            return
        self._in_slot.pop(index, None)
        self._slots[index].take(stream.packed)
        if stream.packed.is_masked:
            self._folds[index]()
        self._in_slot[index] = stream

    def _build_passes(self, sizes: tuple[Size, ...]) -> _Passes:
        on_host = partial(torch.zeros, pin_memory=self._on_gpu)
        images = [on_host(1, 3, height, width) for width, height in sizes]
        features = on_host(len(sizes), FEATURES)

        def one(index: int) -> None:
            image = images[index].to(self._device, non_blocking=True)
            image = image.to(self._dtype, memory_format=torch.channels_last)
            features[index].copy_(_features(self._slots[index], image), non_blocking=True)

        def in_turn() -> None:
            for index in range(len(sizes)):
                one(index)

        def side_by_side() -> None:
            branches = self._branches[: len(sizes) - 1]
            for index, branch in enumerate(branches, 1):
                branch.wait_stream(self._main)
                with torch.cuda.stream(branch):
                    one(index)
            one(0)
            for branch in branches:
                self._main.wait_stream(branch)

        run = self._recorded(side_by_side if self._on_gpu else in_turn)
        return _Passes([image.numpy() for image in images], features.numpy(), run)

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


def _features(slot: Slot, image: Tensor) -> Tensor:
    def convolve(conv: Conv, x: Tensor) -> Tensor:
        return functional.conv2d(x, *slot.layers[conv], conv.stride, conv.padding)

    def activate(conv: Conv, x: Tensor, skip: Tensor | None) -> Tensor:
        return (convolve(conv, x) if skip is None else convolve(conv, x).add_(skip)).relu_()

    return stage_maps(image, convolve, activate, _max_pool)[-1].mean((0, 2, 3), dtype=torch.float32)

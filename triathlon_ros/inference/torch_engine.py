"""The CUDA engine. It runs on a CPU too, which is how machines without a GPU test it.

A pass of one image is mostly the cost of launching its kernels, so passes are CUDA graphs. A graph
reads its weights from slots, and so serves every task that has the same input sizes.
"""

from __future__ import annotations

import math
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

from triathlon_ros.errors import GpuFailure
from triathlon_ros.inference.streams import Engine, Size
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.backbone import (
    BODY,
    BODY_CHANNELS,
    CONVS,
    FEATURES,
    STEM,
    Backbone,
    Conv,
    stage_maps,
)
from triathlon_ros.tasks.folding import Tensors, is_masked, layers_of, pyramid_of
from triathlon_ros.tasks.pyramid import CHANNELS, STRIDES, level_maps, locations
from triathlon_ros.tasks.task import Int8Scales

# Weights on a PyTorch device: the backbone once, each stream packed, and slots to fold into.
#
# All of them are flat and channels-last, so that a few kernels fold all 19 masks together.

# Every output channel but the stem's has a multiple of this many weights. The stem is so small
# that each stream keeps it folded.
CHUNK = 64
BODY_SIZES = [math.prod(conv.shape) for conv in BODY]
# The biases, the stem, and the masks' coefficients.
NUMBER_SIZES = [*(conv.outputs for conv in CONVS), math.prod(STEM.shape), 4 * BODY_CHANNELS]
PYRAMID_SIZES = [size for conv in pyramid.CONVS for size in (math.prod(conv.shape), conv.outputs)]


@dataclass(frozen=True, eq=False)
class PackedStream:
    numbers: Tensor
    body: Tensor  # the packed masks; for adapters and fine-tuning, the folded weights
    pyramid: Tensor | None

    @property
    def is_masked(self) -> bool:
        return self.body.dtype == torch.uint8


class DeviceBackbone:
    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        self._backbone, self.device, self.dtype = backbone, device, dtype
        weights = [backbone.tensors[f'{conv.name}.weight'] for conv in BODY]
        self.weights = self._upload(_flat(weights)).view(-1, CHUNK)
        chunks = np.concatenate(
            [
                [size // conv.outputs // CHUNK] * conv.outputs
                for conv, size in zip(BODY, BODY_SIZES, strict=True)
            ]
        )
        self.channel_of_chunk = torch.tensor(np.repeat(np.arange(BODY_CHANNELS), chunks)).to(device)
        # Eight bits as eight booleans in one integer: a lookup is one kernel, and shifts are three.
        bits = np.unpackbits(np.arange(256, dtype=np.uint8)).view(np.int64)
        self.bits_of_byte = torch.tensor(bits, device=device)

    def pack(self, edits: Tensors) -> PackedStream:
        stem, *layers = layers_of(edits, self._backbone)
        if is_masked(edits):
            masks = [np.unpackbits(layer.mask).reshape(layer.conv.shape) for layer in layers]
            body = torch.tensor(np.packbits(_flat(masks)), device=self.device)
        else:
            body = self._upload(_flat([layer.folded()[0] for layer in layers]))
        biases = [layer.bias for layer in (stem, *layers)]
        coefficients = np.hstack([np.outer(layer.coefficients, layer.scale) for layer in layers])
        numbers = np.concatenate([*biases, _flat([stem.folded()[0]]), coefficients.ravel()])
        return PackedStream(self._upload(numbers), body, self._pyramid(pyramid_of(edits)))

    def _pyramid(self, weights: Tensors) -> Tensor | None:
        if not weights:
            return None
        parts = [weights[name] for name in pyramid.SHAPES]
        return self._upload(np.concatenate([_flat([p]) if p.ndim > 1 else p for p in parts]))

    def _upload(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.dtype).to(self.device)


class Slot:
    """One stream's folded weights, at addresses that never change, as a CUDA graph needs."""

    def __init__(self, backbone: DeviceBackbone) -> None:
        self._backbone = backbone
        self._numbers = backbone.weights.new_zeros(sum(NUMBER_SIZES))
        self._body = torch.zeros_like(backbone.weights)
        self._masks = self._body.new_zeros(self._body.numel() // 8, dtype=torch.uint8)
        *biases, stem, self._coefficients = self._numbers.split(NUMBER_SIZES)
        weights = [stem, *self._body.view(-1).split(BODY_SIZES)]
        self._pyramid = self._body.new_zeros(sum(PYRAMID_SIZES))
        weights += self._pyramid.split(PYRAMID_SIZES)[::2]
        biases += self._pyramid.split(PYRAMID_SIZES)[1::2]
        self.layers: dict[Conv, tuple[Tensor, Tensor]] = {
            conv: (
                weight.view(conv.outputs, conv.kernel, conv.kernel, -1).permute(0, 3, 1, 2),
                bias,
            )
            for conv, weight, bias in zip((*CONVS, *pyramid.CONVS), weights, biases, strict=True)
        }

    def take(self, stream: PackedStream) -> None:
        """A masked stream then needs `fold`."""
        self._numbers.copy_(stream.numbers)
        (self._masks if stream.is_masked else self._body.view(-1)).copy_(stream.body)
        if stream.pyramid is not None:
            self._pyramid.copy_(stream.pyramid)

    def fold(self) -> None:
        base = self._backbone
        a, b, c, d = self._coefficients.view(4, -1).index_select(1, base.channel_of_chunk)[
            ..., None
        ]
        mask = base.bits_of_byte.index_select(0, self._masks.int()).view(torch.bool).view(-1, CHUNK)
        torch.addcmul(b, base.weights, a, out=self._body)
        self._body.addcmul_(torch.addcmul(d, base.weights, c), mask)


def _flat(kernels: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([kernel.transpose(0, 2, 3, 1).ravel() for kernel in kernels])


# The most streams that one answer reads.
SLOTS = 2

_max_pool = partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1)


@dataclass(frozen=True)
class _Shape:
    size: Size
    pooled: bool

    @property
    def features(self) -> tuple[int, ...]:
        return (FEATURES,) if self.pooled else (len(locations(self.size)[0]), CHANNELS)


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
        return _Stream(packed, _Shape(size, packed.pyramid is None))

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
        images = [on_host(1, 3, *shape.size[::-1]) for shape in shapes]
        features = [on_host(shape.features) for shape in shapes]

        def one(index: int) -> None:
            image = images[index].to(self._device, non_blocking=True)
            image = image.to(self._dtype, memory_format=torch.channels_last)
            result = features_of(self._slots[index].layers, image, shapes[index].pooled)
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


def features_of(layers: dict[Conv, tuple[Tensor, Tensor]], image: Tensor, pooled: bool) -> Tensor:
    def convolve(conv: Conv, x: Tensor) -> Tensor:
        return functional.conv2d(x, *layers[conv], conv.stride, conv.padding)

    def activate(conv: Conv, x: Tensor, skip: Tensor | None) -> Tensor:
        return (convolve(conv, x) if skip is None else convolve(conv, x).add_(skip)).relu_()

    def add_enlarged(coarse: Tensor, fine: Tensor, level: int) -> Tensor:
        return fine + functional.interpolate(coarse, fine.shape[2:])

    stages = stage_maps(image, convolve, activate, _max_pool)
    if pooled:
        return stages[-1].mean((0, 2, 3), dtype=torch.float32)
    levels = level_maps(stages[-len(STRIDES) :], convolve, add_enlarged, torch.relu_)
    return torch.cat([level[0].flatten(1).T for level in levels]).float()


# Compare what a GPU computes with what the CPU does, before anything relies on it.

SIDE = 64
# Of the result's length. Half precision stays well within it; a mask left out does not.
TOLERANCE = 0.05


def check_kernels() -> None:
    """PyTorch says that a GPU is available even if it has no kernels for it."""
    if not torch.cuda.is_available():
        raise GpuFailure('this build of PyTorch sees no GPU')
    x = torch.linspace(-1, 1, 8**4).view(8, 8, 8, 8)
    on_gpu = x.to('cuda')
    _compare(functional.conv2d(on_gpu, on_gpu).cpu().numpy(), functional.conv2d(x, x).numpy())


def check_engine(engine: Engine, backbone: Backbone) -> None:
    """A masked stream beside the plain backbone, which takes both slots and a fold."""
    rng, masked = np.random.default_rng(0), {}
    for conv in BODY:
        masked[f'{conv.name}.mask'] = rng.integers(0, 256, math.prod(conv.shape) // 8, np.uint8)
        masked[f'{conv.name}.coefficients'] = np.array([0.8, 0, 0.4, 0], np.float32)
    image, edits = rng.standard_normal((3, SIDE, SIDE), np.float32), [masked, {}]
    results = engine.run([engine.load(each, (SIDE, SIDE)) for each in edits], [image] * 2)
    for each, result in zip(edits, results, strict=True):
        folded = {layer.conv: layer.folded() for layer in layers_of(each, backbone)}
        layers = {conv: (torch.tensor(w), torch.tensor(b)) for conv, (w, b) in folded.items()}
        _compare(result, features_of(layers, torch.from_numpy(image[None]), pooled=True).numpy())


def _compare(result: np.ndarray, known: np.ndarray) -> None:
    error = np.linalg.norm(result - known) / np.linalg.norm(known)
    if not error <= TOLERANCE:
        raise GpuFailure(f"the GPU's result of a test pass is wrong, by {error:.0%}")

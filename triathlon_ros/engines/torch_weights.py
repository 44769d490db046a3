"""Weights on a PyTorch device: the backbone once, each stream packed, and slots to fold into.

All of them are flat and channels-last, so that a few kernels fold all 19 masks together.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import Tensors, is_masked, layers_of, pyramid_of
from triathlon_ros.tasks.resnet import BODY, BODY_CHANNELS, CONVS, STEM, Conv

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

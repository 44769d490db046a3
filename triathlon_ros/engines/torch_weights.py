"""Weights on a PyTorch device: the backbone once, each stream packed, and slots to fold into.

All of them are flat and channels-last, so that a few kernels fold all 19 masks together.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.decoders import DECODERS, Decoder
from triathlon_ros.tasks.folding import Tensors, decoder_of, decoder_weights, is_masked, layers_of
from triathlon_ros.tasks.resnet import BODY, BODY_CHANNELS, STEM, Conv

# Every output channel but the stem's has a multiple of this many weights. The stem is so small
# that each stream keeps it folded.
CHUNK = 64
BODY_SIZES = [math.prod(conv.shape) for conv in BODY]
# The body's biases, and the masks' coefficients.
NUMBER_SIZES = [*(conv.outputs for conv in BODY), 4 * BODY_CHANNELS]


def _own_convs(decoder: Decoder | None) -> tuple[Conv, ...]:
    """Those that a stream keeps folded: the stem, and the decoder's."""
    return (replace(STEM, inputs=decoder.image_channels), *decoder.convs) if decoder else (STEM,)


def _own_sizes(decoder: Decoder | None) -> list[int]:
    return [size for conv in _own_convs(decoder) for size in (math.prod(conv.shape), conv.outputs)]


@dataclass(frozen=True, eq=False)
class PackedStream:
    numbers: Tensor
    body: Tensor  # the packed masks; for adapters and fine-tuning, the folded weights
    own: Tensor  # the weights and biases of `_own_convs`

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
        coefficients = np.hstack([np.outer(layer.coefficients, layer.scale) for layer in layers])
        numbers = np.concatenate([*(layer.bias for layer in layers), coefficients.ravel()])
        decoder, weights = decoder_of(edits), decoder_weights(edits)
        parts = [*stem.folded(), *(weights[name] for name in (decoder.shapes if decoder else ()))]
        own = np.concatenate([_flat([part]) if part.ndim > 1 else part for part in parts])
        return PackedStream(self._upload(numbers), body, self._upload(own))

    def _upload(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.dtype).to(self.device)


class Slot:
    """One stream's folded weights, at addresses that never change, as a CUDA graph needs."""

    def __init__(self, backbone: DeviceBackbone) -> None:
        self._backbone = backbone
        self._numbers = backbone.weights.new_zeros(sum(NUMBER_SIZES))
        self._body = torch.zeros_like(backbone.weights)
        self._masks = self._body.new_zeros(self._body.numel() // 8, dtype=torch.uint8)
        *self._biases, self._coefficients = self._numbers.split(NUMBER_SIZES)
        self._own = self._body.new_zeros(max(sum(_own_sizes(each)) for each in DECODERS))

    def layers(self, decoder: Decoder | None) -> dict[Conv, tuple[Tensor, Tensor]]:
        """Views of the weights and biases, for a stream that ends in this decoder."""
        sizes = _own_sizes(decoder)
        own = self._own[: sum(sizes)].split(sizes)
        convs = (*BODY, STEM, *_own_convs(decoder)[1:])
        weights = (*self._body.view(-1).split(BODY_SIZES), *own[::2])
        return {
            conv: (weight.view(len(bias), conv.kernel, conv.kernel, -1).permute(0, 3, 1, 2), bias)
            for conv, weight, bias in zip(convs, weights, (*self._biases, *own[1::2]), strict=True)
        }

    def take(self, stream: PackedStream) -> None:
        """A masked stream then needs `fold`."""
        self._numbers.copy_(stream.numbers)
        (self._masks if stream.is_masked else self._body.view(-1)).copy_(stream.body)
        self._own[: len(stream.own)].copy_(stream.own)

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

"""Collapse a stream's masks, adapters and BatchNorm into 20 plain convolutions.

A stream holds a few kinds of edit, named `CONVOLUTION.EDIT`, and says nothing of the method that
learned them. So a new method needs no change here. They apply in this order:

    weight              replaces the backbone's W
    mask, coefficients  W becomes (a W + b) + M (c W + d), with M packed to one bit
    up, down            adds their product, a low-rank update
    center              adds a 1x1 convolution to the kernel's middle
    mix, shift          the output z becomes z + mix z + shift

A stream that detects also holds the weights of its pyramid, named `pyramid.*`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.backbone import CONVS, NORM_EPSILON, NORM_TENSORS, Backbone, Conv

Tensors = Mapping[str, np.ndarray]
FoldedWeights = dict[str, tuple[np.ndarray, np.ndarray]]  # convolution: weight, bias
MASK_EDITS = {'mask', 'coefficients'}
_UNCHANGED = np.array([1, 0, 0, 0], np.float32)
_NO_MASK = np.zeros(max(math.prod(conv.shape) for conv in CONVS) // 8, np.uint8)


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution with its mask and BatchNorm still apart.

    For a mask method, `base` is the backbone's own array, and so a layer is small.
    """

    conv: Conv
    base: np.ndarray  # a row for each output channel
    mask: np.ndarray  # packed
    coefficients: np.ndarray
    scale: np.ndarray  # of each row
    bias: np.ndarray

    def unscaled(self, rows: slice = slice(None)) -> np.ndarray:
        (a, b, c, d), base = self.coefficients.tolist(), self.base[rows]
        first = rows.indices(len(self.base))[0] * base.shape[1]
        bits = np.unpackbits(self.mask[first // 8 :], count=first % 8 + base.size)[first % 8 :]
        # OpenCV multiplies and adds in one pass, where NumPy takes two.
        weight = cv2.addWeighted(base, a, base, 0, b)
        return cv2.accumulate(
            cv2.addWeighted(base, c, base, 0, d), weight, bits.reshape(base.shape)
        )

    def folded(self) -> tuple[np.ndarray, np.ndarray]:
        weight = self.unscaled()
        weight *= self.scale[:, None]
        return weight.reshape(self.conv.shape), self.bias


def fold(stream: Tensors, backbone: Backbone) -> FoldedWeights:
    return {layer.conv.name: layer.folded() for layer in layers_of(stream, backbone)}


def is_masked(stream: Tensors) -> bool:
    """Whether it has no other edits than masks and BatchNorm."""
    return all(below(conv.name, stream).keys() <= MASK_EDITS for conv in CONVS)


def has_pyramid(stream: Tensors) -> bool:
    return bool(below(pyramid.PREFIX, stream))


def pyramid_of(stream: Tensors) -> dict[str, np.ndarray]:
    """Its pyramid's weights; none if it ends in an average."""
    return {name: each.astype(np.float32) for name, each in below(pyramid.PREFIX, stream).items()}


def layers_of(stream: Tensors, backbone: Backbone) -> list[Layer]:
    tensors = {**backbone.tensors, **stream}
    return [_layer(conv, tensors) for conv in CONVS]


def _layer(conv: Conv, tensors: Tensors) -> Layer:
    edits = below(conv.name, tensors)
    gain, offset, mean, variance = (tensors[f'{conv.norm}.{part}'] for part in NORM_TENSORS)
    scale = gain / np.sqrt(variance + np.float32(NORM_EPSILON))
    no_mask = _NO_MASK[: math.prod(conv.shape) // 8]
    layer = Layer(
        conv,
        edits.pop('weight').reshape(conv.outputs, -1).astype(np.float32, copy=False),
        edits.get('mask', no_mask),
        edits.get('coefficients', _UNCHANGED),
        scale.astype(np.float32),
        ((edits.get('shift', 0) - mean) * scale + offset).astype(np.float32),
    )
    if edits.keys() <= MASK_EDITS:
        return layer
    weight = layer.unscaled()
    if 'up' in edits:
        weight += edits['up'] @ edits['down']
    if 'center' in edits:
        weight.reshape(conv.shape)[:, :, conv.padding, conv.padding] += edits['center']
    if 'mix' in edits:
        weight += edits['mix'] @ weight
    return replace(layer, base=weight, mask=no_mask, coefficients=_UNCHANGED)


def check_stream(stream: Tensors) -> None:
    """Raise ValueError unless every tensor is an edit that folds, and none lacks its partner."""
    unclaimed = dict(stream)
    if has_pyramid(stream):
        for part, shape in pyramid.SHAPES.items():
            tensor = unclaimed.pop(f'{pyramid.PREFIX}.{part}', None)
            if tensor is None or tensor.shape != shape or tensor.dtype != np.float16:
                raise ValueError(f'{pyramid.PREFIX}.{part} should be float16 of shape {shape}')
    for conv in CONVS:
        for group in _edit_groups(conv, stream):
            if not group.keys() & stream.keys():
                continue
            for name, shape in group.items():
                dtype = np.uint8 if name.endswith('.mask') else np.float32
                tensor = unclaimed.pop(name, None)
                if tensor is None or tensor.shape != shape or tensor.dtype != dtype:
                    raise ValueError(f'{name} should be {dtype.__name__} of shape {shape}')
                if name.endswith('.running_var') and (tensor < 0).any():
                    raise ValueError(f'{name} is negative')
    if unclaimed:
        raise ValueError(f'{min(unclaimed)} is no part of a stream')


def _edit_groups(conv: Conv, stream: Tensors) -> list[dict[str, tuple[int, ...]]]:
    name, outputs, size = conv.name, conv.outputs, math.prod(conv.shape)
    rank = stream[f'{name}.down'].shape[:1] if f'{name}.down' in stream else (1,)
    return [
        {f'{name}.weight': conv.shape},
        {f'{name}.mask': (size // 8,), f'{name}.coefficients': (4,)},
        {f'{name}.up': (outputs, *rank), f'{name}.down': (*rank, size // outputs)},
        {f'{name}.center': (outputs, conv.inputs)},
        {f'{name}.mix': (outputs, outputs), f'{name}.shift': (outputs,)},
        {f'{conv.norm}.{part}': (outputs,) for part in NORM_TENSORS},
    ]


def below(prefix: str, tensors: Tensors) -> dict[str, np.ndarray]:
    """The tensors named `prefix.REST`, by REST."""
    start = f'{prefix}.'
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}

"""Collapse a stream's masks, adapters and BatchNorm into 20 plain convolutions.

A stream holds a few kinds of edit, named `CONVOLUTION.EDIT`, and says nothing of the method that
learned them. So a new method needs no change here. They apply in this order:

    weight              replaces the backbone's W
    mask, coefficients  W becomes (a W + b) + M (c W + d), with M packed to one bit
    up, down            adds their product, a low-rank update
    center              adds a 1x1 convolution to the kernel's middle
    mix, shift          the output z becomes z + mix z + shift
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.resnet import CONVS, NORM_EPSILON, NORM_TENSORS, Conv

Tensors = Mapping[str, np.ndarray]
FoldedWeights = dict[str, tuple[np.ndarray, np.ndarray]]  # convolution: weight, bias
UNCHANGED = np.array([1, 0, 0, 0], np.float32)


def fold(stream: Tensors, backbone: Backbone) -> FoldedWeights:
    return {conv.name: fold_conv(conv, stream, backbone) for conv in CONVS}


def fold_conv(conv: Conv, stream: Tensors, backbone: Backbone) -> tuple[np.ndarray, np.ndarray]:
    tensors = {**backbone.tensors, **stream}
    edits = below(conv.name, tensors)
    weight = edits['weight'].reshape(conv.outputs, -1).astype(np.float32)
    bias = np.zeros(conv.outputs, np.float32)
    if 'mask' in edits:
        a, b, c, d = edits['coefficients']
        mask = np.unpackbits(edits['mask']).reshape(weight.shape)
        weight = (a * weight + b) + mask * (c * weight + d)
    if 'up' in edits:
        weight += edits['up'] @ edits['down']
    if 'center' in edits:
        weight.reshape(conv.shape)[:, :, conv.padding, conv.padding] += edits['center']
    if 'mix' in edits:
        weight += edits['mix'] @ weight
        bias = edits['shift']

    scale, offset = _norm_terms(conv, tensors)
    weight *= scale[:, None]
    return weight.reshape(conv.shape), bias * scale + offset


def _norm_terms(conv: Conv, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
    gain, offset, mean, variance = (tensors[f'{conv.norm}.{part}'] for part in NORM_TENSORS)
    scale = gain / np.sqrt(variance + np.float32(NORM_EPSILON))
    return scale.astype(np.float32), (offset - mean * scale).astype(np.float32)


@dataclass(frozen=True, eq=False)
class MaskedTerms:
    """A convolution that is folded but for its mask, and so is still small."""

    mask: np.ndarray  # packed
    coefficients: np.ndarray  # a, b, c, d for each output channel, with BatchNorm in them
    bias: np.ndarray


def masked_terms(stream: Tensors, backbone: Backbone) -> dict[str, MaskedTerms] | None:
    """By convolution. None for a stream with other edits than masks and BatchNorm."""
    if any(below(conv.name, stream).keys() - {'mask', 'coefficients'} for conv in CONVS):
        return None
    terms, tensors = {}, {**backbone.tensors, **stream}
    for conv in CONVS:
        scale, offset = _norm_terms(conv, tensors)
        mask = stream.get(f'{conv.name}.mask', np.zeros(math.prod(conv.shape) // 8, np.uint8))
        coefficients = stream.get(f'{conv.name}.coefficients', UNCHANGED)
        terms[conv.name] = MaskedTerms(mask, np.outer(coefficients, scale), offset)
    return terms


def check_stream(stream: Tensors) -> None:
    """Raise ValueError unless every tensor is an edit that folds, and none lacks its partner."""
    unclaimed = dict(stream)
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

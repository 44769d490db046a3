"""Engines run folded weights. They know nothing of tasks or methods."""

from __future__ import annotations

import ctypes
import importlib.util
from collections.abc import Callable
from typing import Protocol

import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.tasks.folding import FoldedWeights

DEVICES = ('auto', 'cpu', 'cuda')

# From one prepared image (3 x height x width) to its 512 pooled features.
Stream = Callable[[np.ndarray], np.ndarray]


class Engine(Protocol):
    description: str

    def load(self, weights: FoldedWeights, size: tuple[int, int]) -> Stream:
        """A stream for images of this width and height. Dropping it frees its memory."""


def resolve_device(device: str) -> str:
    if device not in DEVICES:
        raise BadInput(f"device must be one of {', '.join(DEVICES)}, not '{device}'")
    if device == 'cpu':
        return 'cpu'
    obstacle = _cuda_obstacle()
    if obstacle and device == 'cuda':
        raise BadInput(f'device is cuda, but {obstacle}')
    return 'cpu' if obstacle else 'cuda'


def create_engine(device: str) -> Engine:
    if resolve_device(device) == 'cuda':
        from triathlon_ros.engines.torch_engine import TorchEngine

        return TorchEngine('cuda')
    from triathlon_ros.engines.onnx_engine import OnnxEngine

    return OnnxEngine()


def _cuda_obstacle() -> str:
    # Ask the driver first: importing torch only to hear "no" costs 550 MB.
    try:
        if ctypes.CDLL('libcuda.so.1').cuInit(0) != 0:
            return 'the NVIDIA driver finds no GPU'
    except OSError:
        return 'there is no NVIDIA driver'
    if importlib.util.find_spec('torch') is None:
        return 'PyTorch is not installed'
    import torch

    return '' if torch.cuda.is_available() else 'this build of PyTorch sees no GPU'

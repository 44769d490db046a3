"""Engines run streams on one backbone. They know nothing of tasks or methods."""

from __future__ import annotations

import ctypes
import importlib.util
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import Tensors
from triathlon_ros.tasks.task import Int8Scales

DEVICES = ('auto', 'cpu', 'cuda')
PRECISIONS = ('auto', 'fp32', 'int8')

Size = tuple[int, int]  # width, height
Stream = Any  # Only the engine that made it looks inside.


class Engine(Protocol):
    """Any thread may call it."""

    description: str

    def load(self, edits: Tensors, size: Size, int8: Int8Scales | None = None) -> Stream:
        """With `int8`, an engine may run the stream in int8. Dropping it frees its memory."""

    def run(self, streams: Sequence[Stream], images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From a prepared image (3 x height x width) for each stream to its 512 features.

        A stream with a pyramid gives a row of features for each of its locations.
        """


def resolve_device(device: str) -> str:
    if device not in DEVICES:
        raise BadInput(f"device must be one of {', '.join(DEVICES)}, not '{device}'")
    if device == 'cpu':
        return 'cpu'
    obstacle = _cuda_obstacle()
    if obstacle and device == 'cuda':
        raise BadInput(f'device is cuda, but {obstacle}')
    return 'cpu' if obstacle else 'cuda'


def create_engine(
    device: str, backbone: Backbone, precision: str = 'auto', memory_budget: int = 0
) -> Engine:
    if precision not in PRECISIONS:
        raise BadInput(f"precision must be one of {', '.join(PRECISIONS)}, not '{precision}'")
    if not (isinstance(memory_budget, int | float) and memory_budget >= 0):
        raise BadInput(f'memory_budget must be 0 or more megabytes, not {memory_budget!r}')
    if resolve_device(device) == 'cuda':
        from triathlon_ros.engines.torch_engine import TorchEngine

        return TorchEngine(backbone, 'cuda', half=precision != 'fp32')
    from triathlon_ros.engines.onnx_engine import OnnxEngine

    return OnnxEngine(backbone, memory_budget)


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

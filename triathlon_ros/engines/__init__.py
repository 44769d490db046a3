"""Engines run streams on one backbone. They know nothing of tasks or methods."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from triathlon_ros.engines.gpu import GuardedEngine, give_up, has_working_gpu
from triathlon_ros.errors import BadInput
from triathlon_ros.startup import onnxruntime_fault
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
        """From a prepared image (channels first) for each stream to its 512 features.

        A stream with a decoder gives a row of features for each of its locations.
        """

    def leaves_room(self, stream: Stream) -> bool:
        """Whether a pass takes at most half of the cores, so that two are best run side by side."""


def resolve_device(device: str) -> str:
    """cpu or cuda, for those who use PyTorch themselves."""
    _check_choice('device', device, DEVICES)
    return 'cuda' if has_working_gpu(device)[0] else 'cpu'


def create_engine(
    device: str, backbone: Backbone, precision: str = 'auto', memory_budget: int = 0
) -> Engine:
    _check_choice('device', device, DEVICES)
    _check_choice('precision', precision, PRECISIONS)
    if not (isinstance(memory_budget, int | float) and memory_budget >= 0):
        raise BadInput(f'memory_budget must be 0 or more megabytes, not {memory_budget!r}')

    def on_cpu(reason: str) -> Engine:
        if _may_abort() and (fault := onnxruntime_fault()):
            raise BadInput(fault)
        from triathlon_ros.engines.onnx_engine import OnnxEngine

        engine = OnnxEngine(backbone, memory_budget)
        engine.description += f', because {reason}' if reason else ''
        return engine

    def instead_of_gpu(error: Exception) -> Engine:
        return on_cpu(give_up(device, error))

    works, reason = has_working_gpu(device)
    if not works:
        return on_cpu(reason)
    from triathlon_ros.engines import torch_checks, torch_engine

    try:
        gpu = torch_engine.TorchEngine(backbone, 'cuda', half=precision != 'fp32')
        torch_checks.check_engine(gpu, backbone)
    except Exception as error:
        return instead_of_gpu(error)
    return GuardedEngine(gpu, instead_of_gpu)


def _may_abort() -> bool:
    """Whether importing ONNX Runtime is worth a trial: on an Arm CPU that has cores offline."""
    return (
        'onnxruntime' not in sys.modules
        and platform.machine() == 'aarch64'
        and os.sysconf('SC_NPROCESSORS_ONLN') < os.sysconf('SC_NPROCESSORS_CONF')
    )


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise BadInput(f"{name} must be one of {', '.join(choices)}, not '{value}'")

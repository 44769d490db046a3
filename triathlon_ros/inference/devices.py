"""Choose the engine: PyTorch on a GPU that works, and otherwise ONNX Runtime on the CPU."""

from __future__ import annotations

import ctypes
import importlib.util
import logging
import os
import platform
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from triathlon_ros.errors import BadInput, GpuFailure, TriathlonError
from triathlon_ros.inference.streams import Engine, EngineStream, Size
from triathlon_ros.startup import onnxruntime_fault
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import Tensors
from triathlon_ros.tasks.task import Int8Scales

if TYPE_CHECKING:
    from triathlon_ros.inference.streams import Engine, EngineStream, Size

DEVICES = ('auto', 'cpu', 'cuda')
PRECISIONS = ('auto', 'fp32', 'int8')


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
        from triathlon_ros.inference.onnx_engine import OnnxEngine

        engine = OnnxEngine(backbone, memory_budget)
        engine.description += f', because {reason}' if reason else ''
        return engine

    def instead_of_gpu(error: Exception) -> Engine:
        return on_cpu(give_up(device, error))

    works, reason = has_working_gpu(device)
    if not works:
        return on_cpu(reason)
    from triathlon_ros.inference import torch_engine

    try:
        gpu = torch_engine.TorchEngine(backbone, 'cuda', half=precision != 'fp32')
        torch_engine.check_engine(gpu, backbone)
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


# Use the GPU only while it works. When it doesn't, `cuda` stops, and `auto` takes the CPU.

# What cuInit returns on a machine that simply has no GPU: a stub of the driver, and no device.
NO_GPU = (34, 100)


def has_working_gpu(device: str) -> tuple[bool, str]:
    """If not, also why. A machine without a GPU needs no reason, unless `device` is cuda."""
    if device == 'cpu':
        return False, ''
    # Ask the driver first: importing torch only to hear "no" costs 550 MB.
    status = _driver_status()
    if status is None or status in NO_GPU:
        absence = 'the NVIDIA driver finds no GPU' if status else 'there is no NVIDIA driver'
        return False, give_up(device, absence) if device == 'cuda' else ''
    if status:
        return False, give_up(device, f'the NVIDIA driver fails with CUDA error {status}')
    try:
        if importlib.util.find_spec('torch') is None:
            raise GpuFailure('PyTorch is not installed')
        from triathlon_ros.inference import torch_engine

        torch_engine.check_kernels()
    except Exception as error:  # A torch that was built for another machine fails in any way.
        return False, give_up(device, error)
    return True, ''


def give_up(device: str, cause: str | Exception) -> str:
    """Raise if `device` is cuda. Otherwise log the reason for using the CPU, and return it."""
    reason = str(cause).strip().partition('\n')[0]
    if not isinstance(cause, str | GpuFailure):
        reason = f'PyTorch fails with {type(cause).__name__}: {reason}'
    if device == 'cuda':
        raise GpuFailure(f'device is cuda, but {reason}') from None
    logging.getLogger(__name__).warning('using the CPU, because %s', reason)
    return reason


def _driver_status() -> int | None:
    try:
        return ctypes.CDLL('libcuda.so.1').cuInit(0)
    except OSError:
        return None


@dataclass(eq=False)
class _Stream:
    source: tuple[Tensors, Size, Int8Scales | None]
    loaded: EngineStream = None
    engine: Engine | None = None


class GuardedEngine:
    """A GPU's engine, until it fails: another program may take its memory at any time."""

    def __init__(self, gpu: Engine, replacement: Callable[[Exception], Engine]) -> None:
        self._engine, self._replacement, self._on_gpu = gpu, replacement, True
        self._lock = threading.Lock()
        self.description = gpu.description

    def load(self, edits: Tensors, size: Size, int8: Int8Scales | None = None) -> _Stream:
        stream = _Stream((edits, size, int8))
        self._guarded([stream], lambda loaded: [])
        return stream

    def run(self, streams: Sequence[_Stream], images: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._guarded(streams, lambda loaded: self._engine.run(loaded, images))

    def leaves_room(self, stream: _Stream) -> bool:
        return False  # It runs one call at a time.

    def _guarded(
        self, streams: Sequence[_Stream], work: Callable[[list[EngineStream]], list[np.ndarray]]
    ) -> list[np.ndarray]:
        with self._lock:
            try:
                return work([self._loaded(stream) for stream in streams])
            except RuntimeError as error:  # All of CUDA's are, running out of memory too.
                if not self._on_gpu:
                    raise
                try:
                    self._engine, self._on_gpu = self._replacement(error), False
                except GpuFailure as failure:  # By now it is not the caller's input that is bad.
                    raise TriathlonError(str(failure)) from None
                self.description = self._engine.description
            return work([self._loaded(stream) for stream in streams])

    def _loaded(self, stream: _Stream) -> EngineStream:
        if stream.engine is not self._engine:
            stream.loaded, stream.engine = self._engine.load(*stream.source), self._engine
        return stream.loaded

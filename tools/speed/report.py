"""A section of results: figures with their units, and how they stand against their targets."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def under(self, heading: str) -> Figure:
        return replace(self, name=f'{heading}: {self.name}')

    def facts(self) -> dict[str, object]:
        facts = {**vars(self), 'value': round(self.value, 3), 'met': self.met}
        return {key: value for key, value in facts.items() if value is not None}

    def line(self, name_width: int) -> str:
        line = f'  {self.name:<{name_width}} {self.value:9.2f} {self.unit:<3}'
        if self.met is None:
            return line.rstrip()
        bound = f'>= {self.at_least:g}' if self.at_most is None else f'<= {self.at_most:g}'
        return f'{line}  target {bound}: {"met" if self.met else "MISSED"}'


def milliseconds(times: dict[str, float]) -> list[Figure]:
    return [Figure(name, value, 'ms') for name, value in times.items()]


def machine(device: str) -> str:
    import onnxruntime
    import torch

    names = re.findall(r'model name\s*: (.*)', Path('/proc/cpuinfo').read_text())
    parts = [
        names[0] if names else platform.machine(),
        f'{len(os.sched_getaffinity(0))} cores',
        torch.cuda.get_device_name()
        if device == 'cuda'
        else torch.backends.cpu.get_cpu_capability(),
        f'ONNX Runtime {onnxruntime.__version__}',
        f'PyTorch {torch.__version__}',
    ]
    return ', '.join(parts)

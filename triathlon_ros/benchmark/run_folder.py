"""One run's folder: config.json, task.safetensors, tensorboard/ and, once done, metrics.json."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from triathlon_ros.atomic import replacing
from triathlon_ros.datasets.json_files import read_json
from triathlon_ros.errors import BadData

FORMAT_VERSION = 1


class RunConfig(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    recipe: str
    method: str
    setting: str
    task: str
    seed: int
    trial: int
    data_sha256: str
    backbone_sha256: str
    training: dict[str, Any]
    versions: dict[str, str]
    split: str = 'official'


class RunMetrics(Struct, frozen=True, kw_only=True):
    summary: dict[str, Any]  # what `triathlon eval` prints
    overhead: float
    bytes: int
    labels: list[str]
    confusion: list[list[int]]  # a row for each true label
    pose_curve: list[float]  # percent right within 0, 1, 2, ... degrees


class _Versioned(Struct):
    format_version: int


T = TypeVar('T')


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def task_file(self) -> Path:
        return self.path / 'task.safetensors'

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Wait for any other process in this folder: a repeated command may meet running jobs."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / '.lock').open('w') as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for left_by_a_kill in self.path.glob('.*.partial'):
                left_by_a_kill.unlink()
            yield

    def config(self) -> RunConfig | None:
        versioned = self._read('config.json', _Versioned)
        if versioned and versioned.format_version != FORMAT_VERSION:
            raise BadData(
                f'{self.path} has format version {versioned.format_version}; upgrade triathlon_ros'
            )
        return self._read('config.json', RunConfig)

    def metrics(self) -> RunMetrics | None:
        return self._read('metrics.json', RunMetrics)

    def write(self, content: RunConfig | RunMetrics) -> None:
        name = 'config.json' if isinstance(content, RunConfig) else 'metrics.json'
        with replacing(self.path / name) as temporary:
            temporary.write_bytes(msgspec.json.format(msgspec.json.encode(content)))

    def _read(self, name: str, shape: type[T]) -> T | None:
        return read_json(self.path / name, shape) if (self.path / name).exists() else None


def begun_runs(out: Path) -> dict[str, RunConfig]:
    folders = [RunFolder(file.parent) for file in sorted(out.glob('*/config.json'))]
    return {folder.path.name: config for folder in folders if (config := folder.config())}


def finished_runs(out: Path) -> list[tuple[RunConfig, RunMetrics]]:
    folders = [RunFolder(file.parent) for file in sorted(out.glob('*/metrics.json'))]
    return [(c, m) for folder in folders if (c := folder.config()) and (m := folder.metrics())]

"""The file from which an interrupted run goes on."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import torch

from triathlon_ros.atomic import replacing
from triathlon_ros.errors import BadInput


class Checkpoint:
    """Beside the task file `out`. The `fingerprint` is of the settings and the data."""

    def __init__(self, out: Path, fingerprint: str, stage: str = '') -> None:
        self.path = _path(out, stage)
        self.contents = _read(self.path) or {'fingerprint': fingerprint}
        if self.contents.get('fingerprint') != fingerprint:
            raise BadInput(
                f'{self.path} is from a run with other settings or data; '
                'repeat that command to resume it, or delete the file to start again'
            )

    def write(self, **changes: Any) -> None:
        self.contents |= changes
        _write(self.path, self.contents)


def migrate_checkpoint(out: Path, fingerprint: str) -> None:
    """Accept one from 0.4.0 or before, whose own fingerprint can't be compared.

    Only for a caller that has checked the settings and the data itself, as the benchmark does.
    """
    if (saved := _read(_path(out))) and 'best' not in saved:
        _write(_path(out), saved | {'fingerprint': fingerprint, 'best': None})


def _path(out: Path, stage: str = '') -> Path:
    return Path(f'{out}.{stage}.checkpoint' if stage else f'{out}.checkpoint')


def _read(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, 'cpu', weights_only=True) if path.exists() else {}
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        raise BadInput(f'{path} is damaged; delete it to start again') from None


def _write(path: Path, contents: dict[str, Any]) -> None:
    try:
        with replacing(path) as temporary, temporary.open('wb') as file:
            torch.save(contents, file)
    except RuntimeError as error:  # What torch makes of a full disk.
        raise BadInput(f"{path} can't be written: {error.__context__ or error}") from None

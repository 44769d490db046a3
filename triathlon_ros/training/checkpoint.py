"""The file from which an interrupted run goes on."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from triathlon_ros.atomic import replacing
from triathlon_ros.errors import BadInput
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.training.job import Job


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: str  # of the settings and the data

    @classmethod
    def of(cls, job: Job, backbone: Backbone, out: Path) -> Checkpoint:
        return cls(Path(f'{out}.checkpoint'), job.fingerprint(backbone.id.sha256))

    def read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        saved = self._load()
        if saved.get('fingerprint') != self.fingerprint:
            raise BadInput(
                f'{self.path} is from a run with other settings or data; '
                'repeat that command to resume it, or delete the file to start again'
            )
        return saved

    def migrate(self) -> None:
        """Accept a file from 0.4.0 or before, whose fingerprint can't be compared.

        Only for a caller that has checked the settings and the data itself, as the benchmark does.
        """
        if self.path.exists() and 'best' not in (saved := self._load()):
            self.write(**saved | {'fingerprint': self.fingerprint, 'best': ()})

    def _load(self) -> dict[str, Any]:
        try:
            return torch.load(self.path, 'cpu', weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            raise BadInput(f'{self.path} is damaged; delete it to start again') from None

    def write(self, **contents: Any) -> None:
        try:
            with replacing(self.path) as temporary, temporary.open('wb') as file:
                torch.save({'fingerprint': self.fingerprint, **contents}, file)
        except RuntimeError as error:  # What torch makes of a full disk.
            raise BadInput(f"{self.path} can't be written: {error.__context__ or error}") from None

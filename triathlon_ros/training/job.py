"""Everything that decides what a training run gives."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from triathlon_ros.datasets import mixture
from triathlon_ros.datasets.sample import Dataset, Sample, digest_of
from triathlon_ros.frames.files import read_bytes
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.task import MODALITIES, Task
from triathlon_ros.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    kind: str
    method: str
    modality: str
    recipe: Recipe
    seed: int = 0
    backgrounds: tuple[Path, ...] = ()
    description: str = ''
    hallucinate: bool = False
    int8: bool = False  # the benchmark measures methods, and so leaves it out
    start: Task | None = None  # whose streams these begin as
    finished: Task | None = None  # which only gets its hallucination stream
    # Where only some samples have depth, the streams train apart: colour by `recipe`, then depth.
    depth_recipe: Recipe | None = None
    teacher_cache: Path | None = None
    # `recipe` as a run recorded it. A setting that came later must not change its fingerprint.
    recorded_recipe: dict[str, Any] | None = None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({label for sample in self.dataset.train for label in sample.labels}))

    @property
    def inputs(self) -> dict[str, InputSpec]:
        # In the order that the heads are read in, however the recipe lists them.
        specs = {str(name): spec for name, spec in self.recipe.inputs.items()}
        return {name: specs[name] for name in MODALITIES[self.modality]}

    @property
    def reads_depth(self) -> bool:
        return self.modality != 'rgb'

    def record(self) -> dict[str, Any]:
        """How the task was trained, for its file. It holds no path of this machine."""
        data = self.dataset.path.resolve()
        return {
            'data': (data if data.is_dir() or mixture.matches(data) else data.parent).name,
            'background_photos': len(self.backgrounds),
            'seed': self.seed,
            'recipe': self.recorded_recipe or _plain(self.recipe),
            **({'depth_recipe': _plain(self.depth_recipe)} if self.depth_recipe else {}),
            **({'start': self.start.name} if self.start else {}),
        }

    def fingerprint(self, start_sha256: str) -> str:
        """`start_sha256` is of the weights that training starts from."""
        samples = self.dataset.train
        frames = {source: source.digest(self.reads_depth) for source in {s.source for s in samples}}
        facts = [
            (self.kind, self.method, self.modality, self.record(), start_sha256),
            self.start and self.start.info,
            self.dataset.symmetries,
            [digest_of(read_bytes(photo)) for photo in self.backgrounds],
            [(frames[sample.source], *_annotations(sample)) for sample in samples],
        ]
        return digest_of(msgspec.json.encode(facts, enc_hook=lambda array: array.tolist()))


def _plain(recipe: Recipe) -> Any:
    return msgspec.json.decode(msgspec.json.encode(recipe))


def _annotations(sample: Sample) -> list[Any]:
    """A mask that is no file is drawn from the source."""
    mask = isinstance(sample.mask, Path) and digest_of(read_bytes(sample.mask))
    camera = [getattr(sample.source, name, None) for name in ('intrinsics', 'depth_unit')]
    repeat = [sample.part.repeat, sample.part.is_auxiliary] if sample.part else []
    return [
        *repeat,
        sample.label,
        sample.group,
        sample.box,
        sample.rotation,
        sample.things,
        mask,
        camera,
    ]

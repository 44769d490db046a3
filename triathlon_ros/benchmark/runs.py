"""The benchmark's runs: the folder of each, and the grid that says which are still to do."""

from __future__ import annotations

import fcntl
import itertools
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from triathlon_ros.datasets.folders import read_json
from triathlon_ros.datasets.sample import Dataset, Sample, check_samples
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.files import replacing
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.recipe import Recipe, load_recipe, recipe_names
from triathlon_ros.version import __version__

FORMAT_VERSION = 1
# Of NYUv2. All but the first put rooms on both sides, and so overstate accuracy.
SPLITS = ('official', 'shifted', 'random')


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


@dataclass(frozen=True)
class Run:
    job: TrainingJob
    config: RunConfig
    folder: RunFolder


@dataclass(frozen=True)
class BenchmarkGrid:
    """Methods x settings x tasks x seeds x trials, with a folder for each in `out`."""

    out: Path
    recipe: str
    datasets: Mapping[str, Dataset]  # by task
    methods: Sequence[str]
    settings: Sequence[str]
    seeds: Sequence[int]
    trials: Sequence[int] = (1,)
    validates: bool = True
    scene_split: str = 'official'  # that `datasets` has

    @cached_property
    def begun(self) -> dict[str, RunConfig]:
        return begun_runs(self.out)

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {task: dataset.digest() for task, dataset in self.datasets.items()}

    def without_depth(self) -> list[str]:
        """The tasks that can run only in the setting rgb."""
        return [
            task
            for task, dataset in self.datasets.items()
            if not all(sample.source.has_depth for sample in dataset.train + dataset.test)
        ]

    def outdated(self) -> list[str]:
        """The runs that recorded another recipe than they would get today."""
        return [
            name
            for name, run in self.begun.items()
            if self._recipe(run.task, run.setting, run.method)
            != msgspec.convert(run.training['recipe'], Recipe)
        ]

    def pending(self, backbone: Backbone) -> list[Run]:
        """The unfinished runs, with their data checked."""
        self._refuse_mixing(backbone)
        runs = [self._run(*cell, backbone) for cell in dict.fromkeys(self._cells())]
        if not runs:
            raise BadData('no run fits this selection: data without depth needs the setting rgb')
        pending = [run for run in runs if run.folder.metrics() is None]
        for task, dataset in self.datasets.items():
            if settings := {run.job.modality for run in pending if run.job.kind == task}:
                check_samples(dataset.train + dataset.test, with_depth=settings != {'rgb'})
        return pending

    def _cells(self) -> Iterator[tuple[int, str, str, int, str]]:
        colour_only = self.without_depth()
        for seed, setting, task in itertools.product(self.seeds, self.settings, self.datasets):
            if setting == 'rgb' or task not in colour_only:
                trials = self.trials if self.datasets[task].trials else [1]
                yield from itertools.product([seed], [setting], [task], trials, self.methods)

    def _run(
        self, seed: int, setting: str, task: str, trial: int, method: str, backbone: Backbone
    ) -> Run:
        dataset = self.datasets[task].in_trial(trial)
        if not dataset.test:
            raise BadData(f'{dataset.path} has no test split')
        name = f'{task}-{setting}-{method}' + f'-trial{trial}' * bool(dataset.trials)
        folder = RunFolder(self.out / f'{name}-seed{seed}')
        begun = self.begun.get(folder.path.name)
        # Seeds and trials are pooled, so a new one gets the recipe of those before it.
        recipes = {(r.task, r.setting, r.method): r.training['recipe'] for r in self.begun.values()}
        record = begun.training['recipe'] if begun else recipes.get((task, setting, method))
        recipe = msgspec.convert(record, Recipe) if record else self._recipe(task, setting, method)
        job = TrainingJob(dataset, task, method, setting, recipe, seed, recorded_recipe=record)
        config = RunConfig(
            recipe=Path(self.recipe).stem,
            method=method,
            setting=setting,
            task=task,
            seed=seed,
            trial=trial,
            split=self.scene_split if task == 'scene' else 'official',
            data_sha256=self._digests[task],
            backbone_sha256=backbone.id.sha256,
            training=job.record(),
            versions={
                'triathlon_ros': __version__,
                'python': platform.python_version(),
                **{name: version(name) for name in ('torch', 'numpy', 'onnxruntime')},
            },
        )
        return Run(job, begun or config, folder)

    def _recipe(self, task: str, setting: str, method: str) -> Recipe:
        """Whatever the recipe, methods are compared after their last epoch."""
        recipe = load_recipe(self.recipe, task, setting, method)
        share = recipe.validation_share if self.validates else 0.0
        return msgspec.structs.replace(recipe, keep_best=False, validation_share=share)

    def _refuse_mixing(self, backbone: Backbone) -> None:
        """One folder makes one table, so its runs must be comparable."""
        # A release may change a built-in recipe, and with it every file that extends it.
        may_have_changed = self.recipe.lower() in recipe_names() or any(
            run.versions['triathlon_ros'] != __version__ for run in self.begun.values()
        )
        outdated, digests = self.outdated(), self._digests
        for name, other in self.begun.items():
            is_same_name = other.recipe.lower() == Path(self.recipe).stem.lower()
            recipe = self._recipe(other.task, other.setting, other.method)
            validated = bool(other.training['recipe']['validation_share'])
            differences = {
                f'--scene-split {other.split}': (
                    other.task == 'scene' and 'scene' in digests and other.split != self.scene_split
                ),
                'validation data, which --no-validation leaves out': (
                    validated and not self.validates
                ),
                '--no-validation': not validated and bool(recipe.validation_share),
                'another recipe': name in outdated and not (is_same_name and may_have_changed),
                'other data': digests.get(other.task, other.data_sha256) != other.data_sha256,
                'another backbone': backbone.id.sha256 != other.backbone_sha256,
            }
            for difference, differs in differences.items():
                if differs:
                    raise BadInput(
                        f'{self.out / name} was run with {difference}; '
                        'do the same, or choose another --out'
                    )


def resplit(dataset: Dataset, split: str) -> Dataset:
    """`shifted` takes the one-based list of training frames for a zero-based one."""
    if split == 'official':
        return dataset
    samples = dataset.train + dataset.test
    if split == 'shifted':
        numbers = [*map(_frame_number, samples)]
        if (np.diff(sorted(numbers)) != 1).any():
            raise BadData(
                "--scene-split shifted needs frames that are numbered one by one, as NYUv2's are; "
                f'the numbers in {dataset.path} repeat or have gaps'
            )
        is_training = np.isin(numbers, np.add(numbers[: len(dataset.train)], 1))
    else:
        is_training = np.random.default_rng(0).permutation(len(samples)) < len(dataset.train)
    train, test = ([samples[i] for i in np.flatnonzero(is_training == side)] for side in (1, 0))
    return replace(dataset, train=train, test=test)


def _frame_number(sample: Sample) -> int:
    return int(re.findall(r'\d+', f'0 {sample.source}')[-1])

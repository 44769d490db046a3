"""Methods x settings x tasks x seeds, and which of those runs are still to do."""

from __future__ import annotations

import itertools
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np

from triathlon_ros.benchmark.runs import RunConfig, RunFolder, begun_runs
from triathlon_ros.datasets.sample import Dataset, Sample, check_samples
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.training.job import Job
from triathlon_ros.training.recipe import Recipe, load_recipe, recipe_names
from triathlon_ros.version import __version__


@dataclass(frozen=True)
class Run:
    job: Job
    config: RunConfig
    folder: RunFolder


@dataclass(frozen=True)
class Grid:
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
        digests = {task: dataset.digest() for task, dataset in self.datasets.items()}
        self._refuse_mixing(backbone, digests)
        runs = [self._run(*cell, backbone, digests) for cell in dict.fromkeys(self._cells())]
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
        self,
        seed: int,
        setting: str,
        task: str,
        trial: int,
        method: str,
        backbone: Backbone,
        digests: dict[str, str],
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
        job = Job(dataset, task, method, setting, recipe, seed, recorded_recipe=record)
        config = RunConfig(
            recipe=Path(self.recipe).stem,
            method=method,
            setting=setting,
            task=task,
            seed=seed,
            trial=trial,
            split=self.scene_split if task == 'scene' else 'official',
            data_sha256=digests[task],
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

    def _refuse_mixing(self, backbone: Backbone, digests: dict[str, str]) -> None:
        """One folder makes one table, so its runs must be comparable."""
        # A release may change a built-in recipe, and with it every file that extends it.
        may_have_changed = self.recipe.lower() in recipe_names() or any(
            run.versions['triathlon_ros'] != __version__ for run in self.begun.values()
        )
        outdated = self.outdated()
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


# Other splits of NYUv2 than the official one. Both put rooms on both sides, and so flatter.

SPLITS = ('official', 'shifted', 'random')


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

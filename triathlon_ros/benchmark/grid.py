"""Methods x settings x tasks x seeds, and which of those runs are still to do."""

from __future__ import annotations

import itertools
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from triathlon_ros import __version__
from triathlon_ros.benchmark.run_folder import RunConfig, RunFolder, finished_runs
from triathlon_ros.datasets.sample import Dataset, check_samples
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.training.job import Job
from triathlon_ros.training.recipe import load_recipe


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
    trial: int = 1

    def without_depth(self) -> list[str]:
        """The tasks that can run only in the setting rgb."""
        return [
            task
            for task, dataset in self.datasets.items()
            if not all(sample.source.has_depth for sample in dataset.train + dataset.test)
        ]

    def pending(self, backbone: Backbone) -> list[Run]:
        """The unfinished runs, with their data checked."""
        colour_only = self.without_depth()
        cells = itertools.product(self.seeds, self.settings, self.datasets, self.methods)
        runs = [
            self._run(backbone, seed, setting, task, method)
            for seed, setting, task, method in dict.fromkeys(cells)
            if setting == 'rgb' or task not in colour_only
        ]
        self._refuse_mixing(runs)
        pending = [run for run in runs if run.folder.metrics() is None]
        for task, dataset in self.datasets.items():
            if settings := {run.job.modality for run in pending if run.job.kind == task}:
                if not dataset.test:
                    raise BadData(f'{dataset.path} has no test split')
                check_samples(dataset.train + dataset.test, with_depth=settings != {'rgb'})
        return pending

    def _run(self, backbone: Backbone, seed: int, setting: str, task: str, method: str) -> Run:
        recipe = load_recipe(self.recipe, task, setting, method)
        job = Job(self.datasets[task], task, method, setting, recipe, seed)
        versions = {name: version(name) for name in ('torch', 'numpy', 'onnxruntime')}
        config = RunConfig(
            recipe=Path(self.recipe).stem,
            method=method,
            setting=setting,
            task=task,
            seed=seed,
            trial=self.trial if job.dataset.trials else 1,
            fingerprint=job.fingerprint(backbone.id.sha256),
            training=job.record(),
            versions={
                'triathlon_ros': __version__,
                'python': platform.python_version(),
                **versions,
            },
        )
        trial = f'-trial{config.trial}' if job.dataset.trials else ''
        return Run(
            job, config, RunFolder(self.out / f'{task}-{setting}-{method}{trial}-seed{seed}')
        )

    def _refuse_mixing(self, runs: list[Run]) -> None:
        """One folder makes one table, so its runs must be comparable."""
        finished = [config for config, _ in finished_runs(self.out)]
        for run in runs:
            ours, earlier = run.config, run.folder.config()
            if (earlier and earlier.fingerprint != ours.fingerprint) or any(
                other.recipe != ours.recipe
                or (other.task == ours.task and other.training['data'] != ours.training['data'])
                for other in finished
            ):
                raise BadInput(
                    f'{self.out} holds runs with another recipe or other data than '
                    f'{run.folder.path.name} would have; choose another --out'
                )

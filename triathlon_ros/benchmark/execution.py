"""Train and measure runs, here or on a cluster."""

from __future__ import annotations

import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triathlon_ros.benchmark.runs import Run, RunMetrics
from triathlon_ros.datasets.splits import RECORD
from triathlon_ros.errors import BadInput, TriathlonError
from triathlon_ros.evaluation.evaluate import evaluate
from triathlon_ros.evaluation.predictions import Experiment
from triathlon_ros.evaluation.scores import percent
from triathlon_ros.memory import keep_freed_memory
from triathlon_ros.methods import method_class
from triathlon_ros.tasks.backbone import Backbone, load_backbone
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.training.network import AdaptedStream
from triathlon_ros.training.train import train
from triathlon_ros.training.trainer import EpochReport, migrate_checkpoint

CURVE_DEGREES = 45
MAX_REQUEUES = 20


@dataclass(frozen=True)
class Executor:
    """Finishes a run from wherever it stopped. submitit pickles it and calls it on a node."""

    device: str
    backbone: Path | None = None

    def __call__(self, run: Run) -> None:
        backbone = load_backbone(self.backbone)
        with run.folder.claimed():
            if not run.folder.task_file.exists():
                run.folder.write(run.config)
                self._train(run, backbone)
            run.folder.write(self._measure(run, backbone))

    def checkpoint(self, run: Run) -> Any:
        """What submitit queues again after a time limit or a pre-emption."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, run)

    def _train(self, run: Run, backbone: Backbone) -> None:
        from torch.utils.tensorboard import SummaryWriter

        def log(report: EpochReport) -> None:
            print(f'{run.folder.path.name}: {report}', file=sys.stderr)
            board.add_scalar('loss', report.loss, report.epoch)
            board.add_scalar('validation_accuracy', report.accuracy, report.epoch)
            if report.flipped is not None:
                board.add_scalar('mask_bits_flipped', report.flipped, report.epoch)
            board.flush()

        keep_freed_memory()
        migrate_checkpoint(run.folder.task_file, run.job.fingerprint(backbone.id.sha256))
        with SummaryWriter(str(run.folder.path / 'tensorboard')) as board:
            train(
                run.job, backbone, run.folder.task_file, self.device, log, not sys.stderr.isatty()
            )

    def _measure(self, run: Run, backbone: Backbone) -> RunMetrics:
        task = read_task(run.folder.task_file)
        # It measures a method on every sample, whatever a robot would make of its depth.
        toolbox = Toolbox(run.folder.task_file, self.device, self.backbone, check_depth=False)
        result = evaluate(Experiment(toolbox, Question(task.name)), run.job.dataset.test)
        own = [each for each in result.matches if each.truth]
        labels, pairs = list(task.info.labels), Counter((o.truth, o.predicted) for o in own)
        has_rotations = any(each.rotation_error is not None for each in own)
        return RunMetrics(
            summary=result.summary,
            overhead=AdaptedStream(backbone, method_class(run.job.method)).overhead(),
            # The list of pictures grows with the data, and says nothing about the method.
            bytes=run.folder.task_file.stat().st_size - len(task.info.training.get(RECORD, '')),
            labels=labels,
            confusion=[[pairs[truth, answer] for answer in labels] for truth in labels],
            pose_curve=[
                percent([each.correct(limit) for each in own])
                for limit in range(CURVE_DEGREES + 1 if has_rotations else 0)
            ],
        )


def run_here(executor: Executor, runs: Sequence[Run]) -> None:
    """One after another. A run that fails doesn't cost the others."""
    for run in runs:
        try:
            executor(run)
        except Exception as error:
            cause = error if isinstance(error, TriathlonError) else traceback.format_exc()
            print(f'{run.folder.path.name}: {cause}', file=sys.stderr)


def run_on_cluster(
    executor: Executor, runs: Sequence[Run], logs: Path, cluster: str, options: dict[str, Any]
) -> None:
    """One job a run. Waits for them all, so that one failure doesn't cost the others."""
    import submitit

    gpus = int(cluster == 'slurm' and executor.device != 'cpu')
    try:
        queue = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=MAX_REQUEUES)
        queue.update_parameters(
            **{'name': 'triathlon', 'timeout_min': 24 * 60, 'gpus_per_node': gpus} | options
        )
        jobs = queue.map_array(executor, runs)
    except (RuntimeError, NameError, AssertionError, ValueError) as error:
        raise BadInput(f"the runs can't be submitted: {error}") from None
    print(f'submitted {len(jobs)} runs; their logs are in {logs}', file=sys.stderr)
    for job in jobs:
        job.wait()

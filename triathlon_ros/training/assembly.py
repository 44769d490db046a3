"""From a trained network to a task: its heads, their calibration, and its record of training."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from triathlon_ros.datasets.sample import box_sizes
from triathlon_ros.datasets.splits import group_tag, learned_record
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.task import Calibration, Clusters, Head, Task, TaskInfo
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.network import mixed, plain_shares
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.quantization import with_int8
from triathlon_ros.training.trainer import Trainer
from triathlon_ros.training.unknowns import (
    distance_limit,
    fit_clusters,
    learn_unknowns,
    predict_views,
)
from triathlon_ros.version import __version__

# Enough for a threshold that only one view in fifty passes.
LIMIT_VIEWS = 400
# The weights that late fusion tries for the stream that isn't colour's.
SECOND_SHARES = (0.5, 0.4, 0.6, 0.3, 0.2)

UNVALIDATED = (
    'For the benchmark only. Nothing was held out, so its validation figures and its calibration '
    'are of training pictures.'
)


@dataclass(frozen=True)
class _Fitted:
    heads: dict[str, Head]  # these three by modality
    calibration: dict[str, Calibration]
    accuracy: dict[str, float]
    confusions: list[list[Any]] | None


def new_task(
    job: TrainingJob, backbone: Backbone, trainer: Trainer, split: Split, epoch: int
) -> Task:
    recipe, validation = job.recipe, split.validation
    learn_unknowns(trainer, backbone, split)
    clusters = fit_clusters(trainer, split.training) if recipe.unfamiliar_share else {}
    fitted = _fit(trainer, job.modality, clusters, split)
    tested = (sample.labels for sample in validation.samples)
    info = TaskInfo(
        kind=job.kind,
        method=job.method,
        labels=job.labels,
        modality=job.modality,
        inputs=job.inputs,
        backbone=backbone.id,
        calibration=fitted.calibration,
        rotation_form=recipe.rotation_form,
        symmetries={k: v for k, v in job.dataset.symmetries.items() if k in job.labels},
        description=job.description if recipe.validation_share else UNVALIDATED,
        origin=job.dataset.provenance,
        terms=job.dataset.terms,
        real_sizes={k: v for k, v in job.dataset.sizes.items() if k in job.labels},
        sizes=box_sizes(split.training.samples),
        training={
            **job.record(),
            **split.record(),
            'validation_groups': sorted({group_tag(s.group) for s in validation.samples}),
            **learned_record(job.dataset, job.start.info.training if job.start else None),
            'untested_labels': sorted({*job.labels}.difference(*tested)),
            **({} if fitted.confusions is None else {'confusions': fitted.confusions}),
            'epoch': epoch,
            'version': __version__,
        },
        accuracy=fitted.accuracy,
    )
    task = Task('', info, trainer.network.export_streams(), fitted.heads, clusters)
    return with_int8(task, job.modality, backbone, trainer, split) if job.int8 else task


def with_hallucination(
    task: Task, job: TrainingJob, backbone: Backbone, trainer: Trainer, split: Split, epoch: int
) -> Task:
    """`task` with one more stream and one more head. All else in it stays as it is."""
    stream, modality, info = 'hallucination', 'hallucinated', task.info
    learn_unknowns(trainer, backbone, split)
    clusters = task.clusters and task.clusters | {
        stream: fit_clusters(trainer, split.training)[stream]
    }
    fitted = _fit(trainer, modality, clusters, split)
    info = replace(
        info,
        inputs=info.inputs | {stream: split.training.inputs[stream]},
        calibration=info.calibration | {modality: fitted.calibration[modality]},
        description=job.description or info.description,
        origin=job.dataset.provenance or info.origin,
        terms=job.dataset.terms or info.terms,
        training=info.training | {stream: {**job.record(), 'epoch': epoch, 'version': __version__}},
        accuracy=info.accuracy | {modality: fitted.accuracy[modality]},
    )
    task = replace(
        task,
        info=info,
        streams=task.streams | trainer.network.export_streams(),
        heads=task.heads | {modality: fitted.heads[modality]},
        clusters=clusters,
    )
    return with_int8(task, modality, backbone, trainer, split) if job.int8 else task


def _fit(trainer: Trainer, modality: str, clusters: dict[str, Clusters], split: Split) -> _Fitted:
    recipe, objective = trainer.recipe, trainer.objective
    harder = split.augmented_validation
    fitted_on = clean = trainer.predict(split.validation)
    if recipe.calibration_views:
        fitted_on = trainer.predict(harder, recipe.calibration_views)
    outputs, truth = fitted_on.outputs, fitted_on.truth

    heads = {modality: plain_shares(outputs, recipe.fusion)}
    if recipe.fusion == 'late' and len(outputs) > 1:
        color, other = outputs
        tried = ({color: 1 - share, other: share} for share in SECOND_SHARES)
        heads[modality] = min(tried, key=lambda each: objective.misfit(mixed(outputs, each), truth))
        heads |= {stream: {stream: 1.0} for stream in outputs}
    calibration = {m: objective.calibrate(mixed(outputs, s), truth) for m, s in heads.items()}
    if clusters and recipe.unfamiliar_share:
        views = (
            fitted_on if recipe.calibration_views else predict_views(trainer, harder, LIMIT_VIEWS)
        )
        for name, shares in heads.items():
            features = {stream: views.features[stream].cpu().numpy() for stream in shares}
            limit = distance_limit(clusters, features, recipe.unfamiliar_share)
            calibration[name] = replace(calibration[name], max_distance=limit)
    by_head = {name: mixed(clean.outputs, shares) for name, shares in heads.items()}
    return _Fitted(
        {name: trainer.network.export_head(shares) for name, shares in heads.items()},
        calibration,
        {name: objective.accuracy(mix, clean.truth) for name, mix in by_head.items()},
        objective.confusions(by_head[modality], clean.truth),
    )

"""From a trained network to a calibrated task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from triathlon_ros import __version__
from triathlon_ros.datasets.learned import learned_record
from triathlon_ros.datasets.sample import box_sizes
from triathlon_ros.datasets.splits import group_tag
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.calibration import distance_limit
from triathlon_ros.tasks.clusters import Clusters
from triathlon_ros.tasks.task import Calibration, Head, Task, TaskInfo
from triathlon_ros.training.finishing.familiarity import fit_clusters, varied
from triathlon_ros.training.finishing.quantization import with_int8
from triathlon_ros.training.finishing.unknowns import learn_unknowns
from triathlon_ros.training.fusion import fit_shares, mixed, plain_shares
from triathlon_ros.training.job import Job
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.trainer import Trainer

# Enough for a threshold that only one view in fifty passes.
LIMIT_VIEWS = 400
CONFUSIONS_KEPT = 3

UNVALIDATED = (
    'For the benchmark only. Nothing was held out, so its validation figures and its calibration '
    'are of training pictures.'
)


@dataclass(frozen=True)
class _Fitted:
    heads: dict[str, Head]  # these three by modality
    calibration: dict[str, Calibration]
    accuracy: dict[str, float]
    confusions: list[tuple[int, int, int]] | None


def new_task(job: Job, backbone: Backbone, trainer: Trainer, split: Split, epoch: int) -> Task:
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
            **_confusion_record(fitted, job.labels),
            'epoch': epoch,
            'version': __version__,
        },
        accuracy=fitted.accuracy,
    )
    task = Task('', info, trainer.network.export_streams(), fitted.heads, clusters)
    return with_int8(task, job.modality, backbone, trainer, split) if job.int8 else task


def _confusion_record(fitted: _Fitted, labels: tuple[str, ...]) -> dict[str, Any]:
    if fitted.confusions is None:
        return {}
    commonest = fitted.confusions[:CONFUSIONS_KEPT]
    return {'confusions': [[labels[true], labels[given], n] for true, given, n in commonest]}


def with_hallucination(
    task: Task, job: Job, backbone: Backbone, trainer: Trainer, split: Split, epoch: int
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
        heads = {modality: fit_shares(outputs, lambda mix: objective.misfit(mix, truth))}
        heads |= {stream: {stream: 1.0} for stream in outputs}
    calibration = {m: objective.calibrate(mixed(outputs, s), truth) for m, s in heads.items()}
    if clusters and recipe.unfamiliar_share:
        views = fitted_on if recipe.calibration_views else varied(trainer, harder, LIMIT_VIEWS)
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

"""From a trained network to a calibrated task."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from triathlon_ros import __version__
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.clusters import Clusters
from triathlon_ros.tasks.task import Calibration, Head, Task, TaskInfo
from triathlon_ros.training.calibration import calibrate, fit_shares, mixed, whole_shares
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.familiarity import fit_clusters, max_distance, varied
from triathlon_ros.training.job import Job
from triathlon_ros.training.loop import Loop, Predictions
from triathlon_ros.training.metrics import percent
from triathlon_ros.training.objectives import LabelObjective

# Enough for a threshold that only one view in fifty passes.
LIMIT_VIEWS = 400
CONFUSIONS_KEPT = 3


@dataclass(frozen=True)
class _Fitted:
    heads: dict[str, Head]  # these three by modality
    calibration: dict[str, Calibration]
    accuracy: dict[str, float]
    answers: Counter[tuple[int, int]]  # on validation, by the true label and the given one


def new_task(
    name: str, job: Job, backbone: Backbone, loop: Loop, examples: Examples, validation: Examples
) -> Task:
    recipe = job.recipe
    # Fewer samples can't show where so small a share begins, and the limit comes out too tight.
    has_limit = recipe.unfamiliar_share * len(validation) >= 1
    clusters = fit_clusters(loop, examples) if has_limit else {}
    fitted = _fit(loop, job.modality, clusters, examples, validation)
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
        description=job.description,
        training={
            **job.record(),
            **split_record(examples, validation),
            'untested_labels': sorted({*job.labels} - {s.label for s in validation.samples}),
            'confusions': [
                [job.labels[truth], job.labels[given], count]
                for (truth, given), count in fitted.answers.most_common()
                if truth != given
            ][:CONFUSIONS_KEPT],
            'version': __version__,
        },
        accuracy=fitted.accuracy,
    )
    return Task(name, info, loop.network.export_streams(), fitted.heads, clusters)


def split_record(examples: Examples, validation: Examples) -> dict[str, Any]:
    """Enough to tell later whether the same samples are held out."""
    groups = msgspec.json.encode(sorted(sample.group for sample in validation.samples))
    return {
        'samples': len(examples.samples),
        'validation_samples': len(validation),
        'validation_sha256': hashlib.sha256(groups).hexdigest(),
    }


def with_hallucination(
    task: Task, job: Job, loop: Loop, examples: Examples, validation: Examples
) -> Task:
    """`task` with one more stream and one more head. All else in it stays as it is."""
    stream, modality, info = 'hallucination', 'hallucinated', task.info
    clusters = task.clusters and task.clusters | {stream: fit_clusters(loop, examples)[stream]}
    fitted = _fit(loop, modality, clusters, examples, validation)
    info = replace(
        info,
        inputs=info.inputs | {stream: examples.inputs[stream]},
        calibration=info.calibration | {modality: fitted.calibration[modality]},
        description=job.description or info.description,
        training=info.training | {stream: {**job.record(), 'version': __version__}},
        accuracy=info.accuracy | {modality: fitted.accuracy[modality]},
    )
    return replace(
        task,
        info=info,
        streams=task.streams | loop.network.export_streams(),
        heads=task.heads | {modality: fitted.heads[modality]},
        clusters=clusters,
    )


def _fit(
    loop: Loop,
    modality: str,
    clusters: dict[str, Clusters],
    examples: Examples,
    validation: Examples,
) -> _Fitted:
    recipe, objective = loop.recipe, loop.objective
    # Validation shot on the training table is far easier than a robot's day.
    harder = examples.of(validation.samples)
    fitted_on = clean = loop.predict(validation)
    if recipe.calibration_views:
        fitted_on = loop.predict(harder, recipe.calibration_views)
    outputs, truth = fitted_on.outputs, fitted_on.truth

    heads = {modality: whole_shares(outputs)}
    if recipe.fusion == 'late' and len(outputs) > 1:
        heads = {modality: fit_shares(objective, outputs, truth)}
        heads |= {stream: {stream: 1.0} for stream in outputs}
    calibration = {m: calibrate(objective, mixed(outputs, s), truth) for m, s in heads.items()}
    if clusters and recipe.unfamiliar_share:
        views = fitted_on if recipe.calibration_views else varied(loop, harder, LIMIT_VIEWS)
        for name, shares in heads.items():
            limit = max_distance(clusters, views, list(shares), recipe.unfamiliar_share)
            calibration[name] = replace(calibration[name], max_distance=limit)
    given = mixed(clean.outputs, heads[modality])[:, : objective.labels].argmax(dim=1)
    return _Fitted(
        {name: loop.network.export_head(shares) for name, shares in heads.items()},
        calibration,
        {name: percent_correct(objective, clean, shares) for name, shares in heads.items()},
        Counter(zip(clean.truth['label'].tolist(), given.tolist(), strict=True)),
    )


def percent_correct(
    objective: LabelObjective, predicted: Predictions, shares: dict[str, float]
) -> float:
    correct = objective.correct(mixed(predicted.outputs, shares), predicted.truth)
    return percent(correct.tolist())

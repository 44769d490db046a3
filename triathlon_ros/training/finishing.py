"""From a trained network to a calibrated task."""

from __future__ import annotations

from dataclasses import replace

from triathlon_ros import __version__
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.task import Task, TaskInfo
from triathlon_ros.training.calibration import calibrate, fit_shares, mixed, whole_shares
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.familiarity import fit_clusters, max_distance, varied
from triathlon_ros.training.job import Job
from triathlon_ros.training.loop import Loop, Predictions
from triathlon_ros.training.metrics import percent
from triathlon_ros.training.objectives import LabelObjective

# Enough for a threshold that only one view in fifty passes.
LIMIT_VIEWS = 400


def finish(
    name: str, job: Job, backbone: Backbone, loop: Loop, examples: Examples, validation: Examples
) -> Task:
    recipe, objective = job.recipe, loop.objective
    # Validation shot on the training table is far easier than a robot's day.
    harder = examples.of(validation.samples)
    fitted_on = clean = loop.predict(validation)
    if recipe.calibration_views:
        fitted_on = loop.predict(harder, recipe.calibration_views)
    outputs, truth = fitted_on.outputs, fitted_on.truth

    heads = {job.modality: whole_shares(outputs)}
    if recipe.fusion == 'late' and len(outputs) > 1:
        heads = {job.modality: fit_shares(objective, outputs, truth)}
        heads |= {stream: {stream: 1.0} for stream in outputs}
    calibration = {m: calibrate(objective, mixed(outputs, s), truth) for m, s in heads.items()}

    clusters = {}
    # Fewer samples can't show where so small a share begins, and the limit comes out too tight.
    if recipe.unfamiliar_share * len(validation) >= 1:
        clusters, views = fit_clusters(loop, examples), varied(loop, harder, LIMIT_VIEWS)
        for modality, fitted in calibration.items():
            limit = max_distance(clusters, views, modality, recipe.unfamiliar_share)
            calibration[modality] = replace(fitted, max_distance=limit)

    info = TaskInfo(
        kind=job.kind,
        method=job.method,
        labels=job.labels,
        modality=job.modality,
        inputs=job.inputs,
        backbone=backbone.id,
        calibration=calibration,
        rotation_form=recipe.rotation_form,
        symmetries={k: v for k, v in job.dataset.symmetries.items() if k in job.labels},
        description=job.description,
        training={
            **job.record(),
            'samples': len(examples.samples),
            'validation_samples': len(validation),
            'version': __version__,
        },
        accuracy={m: percent_correct(objective, clean, shares) for m, shares in heads.items()},
    )
    exported = {modality: loop.network.export_head(shares) for modality, shares in heads.items()}
    return Task(name, info, loop.network.export_streams(), exported, clusters)


def percent_correct(
    objective: LabelObjective, predicted: Predictions, shares: dict[str, float]
) -> float:
    correct = objective.correct(mixed(predicted.outputs, shares), predicted.truth)
    return percent(correct.tolist())

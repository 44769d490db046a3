"""From a trained network to a calibrated task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.datasets.sample import box_sizes
from triathlon_ros.datasets.splits import group_tag, learned_record
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.task import Calibration, Clusters, Head, Task, TaskInfo
from triathlon_ros.training.job import Job
from triathlon_ros.training.network import fit_shares, mixed, plain_shares
from triathlon_ros.training.objectives import Objective, distance_limit
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.quantization import with_int8
from triathlon_ros.training.trainer import Predictions, Trainer, minimized
from triathlon_ros.training.unknowns import fit_clusters, learn_unknowns, varied
from triathlon_ros.version import __version__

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


# One task from a colour task and a depth task that learned from only some of its samples.
#
# Depth tells apart the labels that it has seen. Of the rest, and of "none", it says only how likely
# it is to be any of them, and leaves the choice to colour.

# Colour's and depth's factors for the labels that depth knows, both for the rest, and the rest's
# offset. The fit keeps near these unless validation says otherwise.
USUAL, SPREAD = (0.7, 0.5, 1.0, 0.25, 0.0), (0.2, 0.15, 0.2, 0.25, 3.0)
# Of the depth that is lent to pictures without any: from a sample of any label. A camera's depth
# of a thing that depth never saw may look like anything.
STRAY_SHARE = 0.25
MIN_LENDERS = 10
NEVER = -30.0  # a logit


def joined(
    color: Task, depth: Task, seen: tuple[Predictions, Predictions, list[int]], objective: Objective
) -> Task:
    """`seen` has both tasks' outputs on validation data, and colour's row for each of depth's."""
    labels, known = color.info.labels, depth.info.labels
    # For each of colour's outputs, the one of depth's that speaks for it.
    rows = np.array([known.index(name) if name in known else len(known) for name in (*labels, '')])
    is_rest = rows == len(known)
    from_color, from_depth, truth = _pairs(*seen, torch.tensor(rows))
    fitted = _fit_joined(from_color, from_depth, truth, torch.tensor(is_rest))
    of_color, of_depth, offset = (each.numpy() for each in _factors(fitted, torch.tensor(is_rest)))

    first, second = color.heads['rgb'], depth.heads['depth']
    both = Head(
        np.hstack([of_color[:, None] * first.weight, of_depth[:, None] * second.weight[rows]]),
        of_color * first.bias + of_depth * second.bias[rows] + offset,
    )
    is_given = np.append(~is_rest[:-1], True)
    alone = Head(
        second.weight[rows] * is_given[:, None], np.where(is_given, second.bias[rows], NEVER)
    )

    outputs = _mixed(from_color, from_depth, fitted, torch.tensor(is_rest))
    by_color, info = color.info.calibration['rgb'], color.info
    calibration = objective.calibrate(outputs, {'label': truth})
    real = len(seen[2])
    info = replace(
        info,
        modality='rgbd',
        inputs=info.inputs | depth.info.inputs,
        calibration={
            'rgbd': replace(calibration, max_distance=by_color.max_distance),
            'rgb': by_color,
            'hallucinated': by_color,
            **depth.info.calibration,
        },
        training=info.training | {'depth_labels': known},
        accuracy={
            'rgbd': objective.accuracy(outputs[:real], {'label': truth[:real]}),
            'hallucinated': info.accuracy['rgb'],
            **info.accuracy,
            **depth.info.accuracy,
        },
    )
    heads = {'rgbd': both, 'rgb': first, 'hallucinated': first, 'depth': alone}
    streams, int8 = color.streams | depth.streams, color.int8 | depth.int8
    return replace(color, info=info, streams=streams, heads=heads, int8=int8)


def _pairs(
    color: Predictions, depth: Predictions, with_depth: list[int], rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Outputs and labels: of the samples with depth, then of the rest's, with lent depth."""
    from_color, truth = color.outputs['rgb'].cpu(), color.truth['label'].cpu()
    from_depth = depth.outputs['depth'].cpu()[:, rows]
    is_rest = (rows == rows[-1])[truth].numpy()
    borrowers = np.setdiff1d(np.flatnonzero(is_rest), with_depth)
    rng, alike = np.random.default_rng(0), np.flatnonzero(is_rest[with_depth])
    lenders = rng.integers(len(with_depth), size=len(borrowers))
    if len(alike) >= MIN_LENDERS:
        is_stray = rng.random(len(borrowers)) < STRAY_SHARE
        lenders = np.where(is_stray, lenders, rng.choice(alike, len(borrowers)))
    order = [*with_depth, *borrowers.tolist()]
    return from_color[order], torch.cat([from_depth, from_depth[lenders]]), truth[order]


def _factors(fitted: Tensor, is_rest: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return (
        fitted[0].where(~is_rest, fitted[2]),
        fitted[1].where(~is_rest, fitted[3]),
        fitted[4] * is_rest,
    )


def _mixed(color: Tensor, depth: Tensor, fitted: Tensor, is_rest: Tensor) -> Tensor:
    of_color, of_depth, offset = _factors(fitted, is_rest)
    return of_color * color + of_depth * depth + offset


def _fit_joined(color: Tensor, depth: Tensor, truth: Tensor, is_rest: Tensor) -> Tensor:
    usual, spread = torch.tensor(USUAL), torch.tensor(SPREAD)

    def cost(fitted: Tensor) -> Tensor:
        outputs = _mixed(color, depth, fitted, is_rest)
        surprise = ((fitted - usual) / spread).square().sum() / 2
        return (functional.cross_entropy(outputs, truth, reduction='sum') + surprise) / len(truth)

    return minimized(cost, usual)

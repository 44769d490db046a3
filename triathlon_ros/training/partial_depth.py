"""Train where only some samples have depth: colour learns from all of them, and depth from those.

The two tasks are then joined. Depth tells apart the labels that it has seen. Of the rest, and of
"none", it says only how likely it is to be any of them, and leaves the choice to colour.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.errors import BadData
from triathlon_ros.tasks.task import Head, Task
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.objectives import Objective
from triathlon_ros.training.preparation import Split, with_split
from triathlon_ros.training.trainer import Predictions, minimized

# With fewer, depth would take a label's other things for something else, and outvote colour.
MIN_SAMPLES = 5
# Colour's and depth's factors for the labels that depth knows, both for the rest, and the rest's
# offset. The fit keeps near these unless validation says otherwise.
PRIOR_MEANS, PRIOR_SIGMAS = (0.7, 0.5, 1.0, 0.25, 0.0), (0.2, 0.15, 0.2, 0.25, 3.0)
# Of the depth that is lent to pictures without any: from a sample of any label. A camera's depth
# of a thing that depth never saw may look like anything.
ANY_LABEL_SHARE = 0.25
MIN_LENDERS = 10
NEVER = -30.0  # a logit


def jobs_by_stream(
    job: TrainingJob, split: Split
) -> tuple[tuple[TrainingJob, Split], tuple[TrainingJob, Split], list[int]]:
    """A job for colour, one for depth, and which of colour's validation samples are depth's."""
    assert job.depth_recipe
    own, held_out = [*split.training.samples], [*split.validation.samples]
    counts = Counter(
        s.label for s in own if s.source.has_depth and not (s.part and s.part.is_auxiliary)
    )
    known = {label for label, count in counts.items() if label and count >= MIN_SAMPLES}

    def for_depth(samples: list[Sample]) -> list[Sample]:
        return [
            sample if sample.label in known else replace(sample, label='', things=())
            for sample in samples
            if sample.source.has_depth
        ]

    learned, validating = for_depth(own), for_depth(held_out)
    if not any(sample.label for sample in validating):
        raise BadData(
            f'{job.dataset.path} has too few samples with depth to learn from and validate on; '
            'add some, or pass --modality rgb'
        )
    # Its clusters would refuse every label that it hasn't seen.
    recipe = msgspec.structs.replace(job.depth_recipe, unfamiliar_share=0)
    depth = replace(
        job, dataset=replace(job.dataset, train=learned), modality='depth', recipe=recipe
    )
    return (
        with_split(replace(job, modality='rgb'), own, held_out),
        with_split(depth, learned, validating),
        [row for row, sample in enumerate(held_out) if sample.source.has_depth],
    )


def joined_task(
    color: Task, depth: Task, seen: tuple[Predictions, Predictions, list[int]], objective: Objective
) -> Task:
    """`seen` has both tasks' outputs on validation data, and colour's row for each of depth's."""
    labels, known = color.info.labels, depth.info.labels
    # For each of colour's outputs, the one of depth's that speaks for it.
    rows = np.array([known.index(name) if name in known else len(known) for name in (*labels, '')])
    is_rest = torch.tensor(rows == len(known))
    from_color, from_depth, truth = _pairs(*seen, torch.tensor(rows))
    fitted = _fit_joined(from_color, from_depth, truth, is_rest)
    of_color, of_depth, offset = (each.numpy() for each in _factors(fitted, is_rest))

    first, second = color.heads['rgb'], depth.heads['depth']
    both = Head(
        np.hstack([of_color[:, None] * first.weight, of_depth[:, None] * second.weight[rows]]),
        of_color * first.bias + of_depth * second.bias[rows] + offset,
    )
    is_given = np.append(rows[:-1] < len(known), True)
    alone = Head(
        second.weight[rows] * is_given[:, None], np.where(is_given, second.bias[rows], NEVER)
    )

    outputs = _mixed(from_color, from_depth, fitted, is_rest)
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
        is_any_label = rng.random(len(borrowers)) < ANY_LABEL_SHARE
        lenders = np.where(is_any_label, lenders, rng.choice(alike, len(borrowers)))
    order = [*with_depth, *borrowers.tolist()]
    return from_color[order], torch.cat([from_depth, from_depth[lenders]]), truth[order]


def _fit_joined(color: Tensor, depth: Tensor, truth: Tensor, is_rest: Tensor) -> Tensor:
    means, sigmas = torch.tensor(PRIOR_MEANS), torch.tensor(PRIOR_SIGMAS)

    def cost(fitted: Tensor) -> Tensor:
        outputs = _mixed(color, depth, fitted, is_rest)
        prior = ((fitted - means) / sigmas).square().sum() / 2
        return (functional.cross_entropy(outputs, truth, reduction='sum') + prior) / len(truth)

    return minimized(cost, means)


def _factors(fitted: Tensor, is_rest: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return (
        fitted[0].where(~is_rest, fitted[2]),
        fitted[1].where(~is_rest, fitted[3]),
        fitted[4] * is_rest,
    )


def _mixed(color: Tensor, depth: Tensor, fitted: Tensor, is_rest: Tensor) -> Tensor:
    of_color, of_depth, offset = _factors(fitted, is_rest)
    return of_color * color + of_depth * depth + offset

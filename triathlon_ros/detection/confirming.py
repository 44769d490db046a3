"""A detector that keeps its meshes has depth confirm each box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.lens import project
from triathlon_ros.frames.rotations import from_quaternion
from triathlon_ros.geometry.fitting import Target, fit
from triathlon_ros.geometry.layout import layout_fault
from triathlon_ros.geometry.sizes import suits_box
from triathlon_ros.geometry.verdict import Verdict
from triathlon_ros.geometry.view import View
from triathlon_ros.inference.predictor import Query
from triathlon_ros.pose.fitted_pose import alike, pose_of
from triathlon_ros.tasks.answer import Detection
from triathlon_ros.tasks.symmetry import Symmetry

# The least score that is worth a fit, and the most such doubtful boxes that get one.
LEAST_TRIED, MOST_DOUBTFUL = 0.1, 6
SAME_THING = 0.6  # the overlap of two fitted boxes


def can_confirm(query: Query) -> bool:
    return bool(query.task.surfaces) and not (query.names_modality or layout_fault(query.seen))


def confirmed(query: Query, boxes: Sequence[Detection]) -> list[Detection]:
    """Best first. Each gets the fitted mesh's box, and the chance that the mesh is there."""
    wanted = [each for each in boxes if query.label in ('', each.label)]
    sure = sum(each.score >= query.min_score for each in wanted)
    tried = [_fitted(query, each) for each in wanted[: sure + MOST_DOUBTFUL]]
    kept: list[Detection] = []
    for found in sorted(tried, key=lambda each: -each.score):
        # Boxes on parts of one thing end in the same fit.
        if all(found.box.overlap(each.box) < SAME_THING for each in kept):
            kept.append(found)
    return kept


def _fitted(query: Query, found: Detection) -> Detection:
    seen, surface = query.seen, query.task.surfaces.get(found.label)
    # A thing that depth can't see is neither confirmed nor contradicted.
    if surface is None or seen.depth_fault(found.box):
        return found
    view = View(seen.frame, found.box, lens := seen.require_intrinsics())
    if view.is_empty or not suits_box(surface, view):
        return replace(found, score=0.0)
    target = Target(found.label, surface, alike(query.task.info.symmetries.get(found.label)))
    verdict = Verdict.on(fit(view, [target], query.eye, found.label))
    pose = pose_of(verdict, view, Symmetry())
    points = np.einsum('ij,nj->ni', from_quaternion(pose.orientation), surface.extremes)
    pixels = project(lens, points + pose.origin)
    box = Box(*pixels.min(axis=0).tolist(), *np.ptp(pixels, axis=0).tolist())
    box = box.clipped(*seen.frame.size)
    score = float(verdict.chances.sum()) if box.width and box.height else 0.0
    return replace(found, score=score, box=box)

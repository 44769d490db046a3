"""The predictor of a `detect` task: labelled boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.intrinsics import box_metres, project
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.transforms import from_quaternion
from triathlon_ros.geometry.extents import Thing, things_in
from triathlon_ros.geometry.layout import MAX_LENGTH, Layout, layout_fault, layout_of
from triathlon_ros.inference.predictor import (
    Features,
    Finder,
    Query,
    picture_fault,
    search_fault,
)
from triathlon_ros.pose.box_search import fit, suits_box
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.estimator import alike, pose_of
from triathlon_ros.pose.verification import Target, Verdict
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.heads import box_scores, decode
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task import MIN_SCORE

# Where colour alone is this sure, true depth alone gives its best places at least this share.
SURE_BY_COLOR, MIN_SUPPORT, PLACES_COMPARED = 0.45, 0.01, 10


class Detector(Finder):
    def answer(self, query: Query) -> Answer:
        spec = self._color_input(query)
        if spec and (refusal := search_fault(query.seen, spec)):
            return query.reply(refusal=refusal, detections=())
        features, outputs = self._infer(query)
        answer = self.read_out(query, outputs)
        if query.seen.checks_depth and (refusal := self._dispute(query, features, answer)):
            return query.reply(refusal=refusal, detections=())
        if query.depth_fault and query.seen.frame.depth is not None and not answer.detections:
            return replace(answer, refusal="colour shows nothing, and depth can't be used")
        return answer

    def read_out(self, query: Query, outputs: np.ndarray) -> Answer:
        return placed_boxes(query, self._boxes(query, outputs, min(query.min_score, MIN_SCORE)))

    def _boxes(self, query: Query, outputs: np.ndarray, least: float) -> list[Detection]:
        """In the frame's pixels, from the score `least` up."""
        seen, info = query.seen, query.task.info
        spec = next(iter(info.inputs.values()))
        confirms = can_confirm(query)
        least = min(least, LEAST_TRIED) if confirms else least
        found = decode(outputs, spec.size, replace(query.calibration, min_score=least))
        boxes = spec.in_frame(found.boxes, query.box, seen.turns)
        detections = []
        for index, score, values in zip(found.labels, found.scores.tolist(), boxes, strict=True):
            label, box = info.labels[index], Box(*values.tolist()).clipped(*seen.frame.size)
            if box.width and box.height:
                detections.append(Detection(label, score, box, None))
        return confirmed(query, detections) if confirms else detections

    def _dispute(self, query: Query, features: Features, answer: Answer) -> str:
        """Wrong depth vetoes every box. But so does true depth, where colour is mistaken."""
        task = query.task
        is_empty = answer.recognized and not answer.detections
        if not (is_empty and query.modality == 'rgbd' and features.keys() <= task.heads.keys()):
            return ''
        color, depth = (
            box_scores(task.heads[name](features[name]), task.info.calibration[name]).ravel()
            for name in ('rgb', 'depth')
        )
        best = np.argpartition(-color, PLACES_COMPARED)[:PLACES_COMPARED]
        if color.max() < SURE_BY_COLOR or depth[best].sum() > MIN_SUPPORT * color[best].sum():
            return ''
        if picture_fault(query.seen, query.box, task.info.inputs['rgb'], is_scene=True):
            return ''  # What colour alone makes of a bare wall says nothing against depth.
        return (
            'the picture seems to show a thing, and depth shows nothing of it; '
            'if that is so wherever the camera looks, check the scale of its depth'
        )


# A detector that keeps its meshes has depth confirm each box.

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
    view = BoxView(seen.frame, found.box, intrinsics := seen.require_intrinsics())
    if view.is_empty or not suits_box(surface, view):
        return replace(found, score=0.0)
    target = Target(found.label, surface, alike(query.task.info.symmetries.get(found.label)))
    verdict = Verdict.on(fit(view, [target], query.eye, found.label))
    pose = pose_of(verdict, view, Symmetry())
    points = np.einsum('ij,nj->ni', from_quaternion(pose.orientation), surface.extremes)
    pixels = project(intrinsics, points + pose.origin)
    box = Box(*pixels.min(axis=0).tolist(), *np.ptp(pixels, axis=0).tolist())
    box = box.clipped(*seen.frame.size)
    score = float(verdict.chances.sum()) if box.width and box.height else 0.0
    return replace(found, score=score, box=box)


# Give detected boxes their place in the world: position, extent, support and outline.

NOT_STANDING = (
    f'only a thing of up to {MAX_LENGTH:g} m on a surface in view has an outline or a mask'
)


def placed_boxes(query: Query, detections: Sequence[Detection]) -> Answer:
    """Furniture isn't measured: most of it is hidden or out of view."""
    seen, wanted = query.seen, _wanted(query, detections)
    places = [seen.position(each.box) for each in wanted]
    placed = [replace(each, position=at) for each, (at, _) in zip(wanted, places, strict=True)]
    if any(_is_small(seen, each) for each in placed) and (layout := layout_of(seen)):
        things = _things(layout, detections)
        for index, each in enumerate(placed):
            if _is_small(seen, each) and things[each.box].patch:
                placed[index] = _measured(each, things[each.box], query)
    faults = [fault for _, fault in places]
    if query.outlines or query.masks:
        unshaped = ('' if d.outline or d.mask is not None else NOT_STANDING for d in placed)
        faults = [fault or lack for fault, lack in zip(faults, unshaped, strict=True)]
    return query.reply_with(placed, summary(query, placed, faults))


def _wanted(query: Query, detections: Sequence[Detection]) -> list[Detection]:
    return [d for d in detections if d.score >= query.min_score and query.label in ('', d.label)]


def _things(layout: Layout, detections: Sequence[Detection]) -> dict[Box, Thing]:
    """The likely ones share out their pixels, wanted or not, so a wish only cuts the list."""
    likely = [each.box for each in detections if each.score >= MIN_SCORE]
    unlikely = [each.box for each in detections if each.score < MIN_SCORE]
    things = {box: things_in(layout, [box])[0] for box in unlikely}
    return things | dict(zip(likely, things_in(layout, likely), strict=True))


def _is_small(seen: Observation, found: Detection) -> bool:
    intrinsics = seen.frame.intrinsics
    return bool(
        intrinsics
        and found.position
        and box_metres(found.box, intrinsics, found.position[2]) < MAX_LENGTH
    )


def _measured(found: Detection, thing: Thing, query: Query) -> Detection:
    outline = thing.outline if query.outlines else ()
    mask = thing.frame_mask()[found.box.slices].copy() if query.needs_masks else None
    return replace(found, extent=thing.extent, support=thing.support, outline=outline, mask=mask)


def summary(query: Query, detections: Sequence[Detection], faults: Sequence[str]) -> str:
    """Of one fault or none for each box. Those that will be left out don't count."""
    pairs, region = zip(detections, faults, strict=True), query.region
    faults = [fault for each, fault in pairs if not region.objection(each.box, each.mask)]
    found = [fault for fault in faults if fault]
    if 0 < len(found) < len(faults):
        return f'for {len(found)} of {len(faults)} boxes, {found[0]}'
    return next(iter(found), '')

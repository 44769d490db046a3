"""The predictor of `tabletop`: an instance mask for each thing, and its place in the world."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from triathlon_ros.detection.detector import summary
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.crop import crop_depth
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import TYPICAL_FOCAL, relief
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.point_cloud import PointCloud
from triathlon_ros.inference.predictor import Finder, Query, search_fault
from triathlon_ros.tabletop.extents import Surroundings
from triathlon_ros.tabletop.masks import Mask
from triathlon_ros.tabletop.segmentation import LEFT_LOGIT, Instance, instances, left_over, sigmoid
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.heads import MAX_DETECTIONS
from triathlon_ros.tasks.mask_head import OUTPUTS, STRIDE, THING
from triathlon_ros.tasks.question import Question

WORTH_A_FIT = 0.2  # a score
NO_SUPPORT = 'no table, shelf or floor is in view'
UNSUPPORTED = 'no support is in view under the thing'
NO_DEPTH = 'the thing has no depth'
# The score from which a mask that was turned down would make an empty answer misleading.
NEAR_MISS = 0.25


class Tabletop(Finder):
    def foresee(self, seen: Observation, question: Question) -> None:
        """Its pass waits for the check of depth, and then takes all cores."""

    def _query(self, seen: Observation, question: Question) -> Query:
        """Depth that is there, and can't be used, is worth a word."""
        query = super()._query(seen, question)
        has_depth = seen.frame.depth is not None
        return replace(query, depth_fault=seen.depth_fault(query.box)) if has_depth else query

    def answer(self, query: Query) -> Answer:
        seen, spec = query.seen, self.task.info.inputs['rgb']
        if refusal := search_fault(seen, spec):
            return query.reply(refusal=refusal, detections=())
        outputs, found = self.segment(seen, query.box)
        ranked = self._ranked(found)
        # The likely ones count whether they are wanted or not, so that a wish only cuts the list.
        likely = self.task.least_score('rgb')
        near_misses = [each for score, each in ranked if score >= NEAR_MISS]
        ranked = [pair for pair in ranked if pair[0] >= min(likely, query.min_score)]
        things = list(self._things(query, ranked[:MAX_DETECTIONS]))
        wanted = [(each, mask) for each, mask in things if each.score >= query.min_score]
        around, fault = None, seen.depth_fault(seen.frame.whole) or seen.intrinsics_fault
        if not fault:
            cloud = PointCloud(seen.cleared, seen.require_intrinsics())
            around = Surroundings(cloud, [m for d, m in things if d.score >= likely], seen.turns)
        given = [each for _, each in ranked[:MAX_DETECTIONS]]
        doubt = _doubt(query, outputs, around, given, [] if given else near_misses)
        if query.depth_fault and not given:
            doubt = doubt or "colour shows nothing, and depth can't be used"
        return _placed(query, wanted, around, fault, doubt)

    def numbered(self, seen: Observation) -> np.ndarray:
        """Bytes: for each pixel, the number of its instance, be that a doubtful one, or 0."""
        query, numbers = self._query(seen, Question()), np.zeros(seen.frame.size[::-1], np.uint8)
        ranked = [pair for pair in self._ranked(self.segment(seen)[1]) if pair[0] >= WORTH_A_FIT]
        for number, (_, mask) in enumerate(self._things(query, ranked[:MAX_DETECTIONS]), 1):
            numbers[mask.window][mask.pixels] = number
        return numbers

    def _ranked(self, found: list[Instance]) -> list[tuple[float, Instance]]:
        scores = [float(sigmoid(self.task.heads['rgb'](each.features)[0])) for each in found]
        return sorted(zip(scores, found, strict=True), key=lambda pair: -pair[0])

    def segment(
        self, seen: Observation, box: Box | None = None
    ) -> tuple[np.ndarray, list[Instance]]:
        """The network's outputs, and the instances in them before they are scored."""
        spec, frame, box = self.task.info.inputs['rgb'], seen.frame, box or seen.frame.whole
        window, (width, height) = spec.window(box, seen.turns), spec.size
        depth = np.zeros((height, width), np.float32)
        if not seen.depth_fault(frame.whole):
            as_seen = (height, width) if seen.turns % 2 else (width, height)
            depth = np.ascontiguousarray(np.rot90(crop_depth(frame, window, as_seen), -seen.turns))
        image = np.concatenate([seen.crop(spec, box), relief(depth)])
        if (key := (self.streams['rgb'], box)) not in seen.passes:
            (seen.passes[key],) = self.pool.run([self.streams['rgb']], [image])
        rows = seen.passes[key]
        if not np.isfinite(rows).all():
            raise TriathlonError(f"the task '{self.task.name}' gave outputs that are not finite")
        outputs = np.ascontiguousarray(rows.T).reshape(OUTPUTS, height // STRIDE, width // STRIDE)
        focal = float(TYPICAL_FOCAL)
        if frame.intrinsics and not seen.intrinsics_fault:
            focal = frame.intrinsics.fx * max(spec.size) / max(window.width, window.height)
        return outputs, instances(outputs, depth[::STRIDE, ::STRIDE], focal / STRIDE)

    def _things(
        self, query: Query, ranked: list[tuple[float, Instance]]
    ) -> Iterator[tuple[Detection, Mask]]:
        """Each pixel of the frame goes to the best instance that has it."""
        seen, (label,) = query.seen, self.task.info.labels
        is_free = np.ones(seen.frame.size[::-1], bool)
        for score, each in ranked:
            around = _frame_box(query, each.box)
            chances = np.ascontiguousarray(np.rot90(each.chances, seen.turns))
            box = around.clipped(*seen.frame.size)
            if not (box.width and box.height):
                continue
            # From the box's pixels to the cells, of which some may lie outside the frame.
            across, down = chances.shape[1] / around.width, len(chances) / around.height
            x, y = (box.x + 0.5 - around.x) * across - 0.5, (box.y + 0.5 - around.y) * down - 0.5
            enlarged = cv2.warpAffine(
                chances,
                np.array([[across, 0, x], [0, down, y]]),
                (int(box.width), int(box.height)),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
            pixels = query.region.own_pixels(box, (enlarged > 0.5) & is_free[box.slices])
            if mask := Mask(box, pixels).tight():
                is_free[mask.window] &= ~mask.pixels
                yield Detection(label, score, mask.box, None, visible=each.visible), mask


def _doubt(
    query: Query,
    outputs: np.ndarray,
    around: Surroundings | None,
    given: list[Instance],
    near_misses: list[Instance],
) -> str:
    """Of what stands out in the region, to the network or in depth, and was not given."""
    is_left = outputs[THING] > LEFT_LOGIT
    for each in near_misses:
        is_left[each.window] |= each.chances > 0.5
    if around:
        is_left |= _in_cells(query, around.standing_out())
    if not query.region.is_all:
        is_left &= ~_in_cells(query, query.region.excluded())
    if not (rest := left_over(is_left, given)):
        return ''
    place = _frame_box(query, rest).clipped(*query.seen.frame.size)
    return (
        f'something in the {place.width}x{place.height} pixels from x {place.x}, y {place.y} '
        "looks like one or more things, but can't be outlined"
    )


def _in_cells(query: Query, pixels: np.ndarray) -> np.ndarray:
    """From booleans that are aligned to the frame, at any resolution."""
    spec, seen = query.task.info.inputs['rgb'], query.seen
    window, (width, height) = spec.window(query.box, seen.turns), spec.size
    columns, rows = np.array((height, width) if seen.turns % 2 else (width, height)) // STRIDE
    part = window.scaled(*np.divide(pixels.shape[::-1], seen.frame.size))
    across, down = part.width / columns, part.height / rows
    cells = cv2.warpAffine(
        pixels.view(np.uint8),
        np.array([[across, 0, part.x + (across - 1) / 2], [0, down, part.y + (down - 1) / 2]]),
        (columns, rows),
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
    )
    return np.rot90(cells, -seen.turns).view(bool)


def _frame_box(query: Query, cells: Box) -> Box:
    spec = query.task.info.inputs['rgb']
    row = STRIDE * np.array([[cells.x, cells.y, cells.width, cells.height]], float)
    return Box(*spec.in_frame(row, query.box, query.seen.turns)[0].tolist())


def _placed(
    query: Query,
    things: list[tuple[Detection, Mask]],
    around: Surroundings | None,
    fault: str,
    doubt: str,
) -> Answer:
    """`fault` is why there is no `around`."""
    placed = []
    for found, mask in things:
        if around:
            position, extent, support = around.place(mask)
            found = replace(found, position=position, extent=extent, support=support)
        outline = mask.outline() if query.outlines else ()
        placed.append(
            replace(found, outline=outline, mask=mask.pixels if query.needs_masks else None)
        )
    if not around:
        return query.reply_with(placed, fault, doubt)
    unsupported = UNSUPPORTED if around.supports else NO_SUPPORT
    faults = [NO_DEPTH if not d.extent else '' if d.support else unsupported for d in placed]
    fault = summary(query, placed, faults) or ('' if around.supports else NO_SUPPORT)
    answer = query.reply_with(placed, fault, doubt)
    if around.supports and not answer.support:
        return replace(answer, support=around.supports[0].plane)
    return answer

"""One instance of a mesh, from frame to frame."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from triathlon_ros.frames.checks import DARK
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import project
from triathlon_ros.frames.transforms import (
    RigidTransform,
    about_axis,
    dot,
    from_quaternion,
    length,
    to_quaternion,
)
from triathlon_ros.inference.predictor import Predictor
from triathlon_ros.pose.estimator import pose_of, with_mesh_box
from triathlon_ros.pose.fitting import FROM_AFAR, fit
from triathlon_ros.pose.hypotheses import SAME_POSE, Poses, turns_by
from triathlon_ros.pose.proposals import rough_scores
from triathlon_ros.pose.rivals import SizeCheck, Twins, size_check
from triathlon_ros.pose.scene import Scene, window_around
from triathlon_ros.pose.search import Finding
from triathlon_ros.pose.target import Target, targets_of
from triathlon_ros.tasks.answer import Answer, Detection, Hypothesis, Outcome, Plane, Pose
from triathlon_ros.tasks.object_model import ObjectModel, shades_of
from triathlon_ros.tasks.task import MIN_SCORE
from triathlon_ros.tracking.flow import Flow, FlowFrame
from triathlon_ros.tracking.tracks import COAST, ESTABLISHED, SPOTS, Track, palette_distance

NEAREST, MIN_SIDE = 0.05, 8  # metres, and pixels
# The log odds that it is worth to have just been seen there: as much as a box and a mask.
PRIOR = 2.5
# The logit by which a pose must beat a likelier guess, so that noise moves nothing.
RELUCTANCE = 1.0
# Diameters from the first guess: beyond which the window is cut anew, and it is another thing.
OFF_CENTER, MAX_JUMP = 0.15, 0.6
# The fall of a logit from which other sizes are tried again, and only a fresh fit will do.
MAX_DROP, MAX_PLUNGE = 0.7, 2.5
SURE_LOGIT = 2.0  # from which the likeliest guess needs no others


@dataclass(frozen=True, eq=False)
class Refit:
    at: Poses  # a single one, in the camera's axes
    score: float
    pose: Pose
    box: Box
    look: np.ndarray  # a palette
    beneath: Plane | None
    checked: SizeCheck


def refit(
    frame: Frame,
    intrinsics: Intrinsics,
    target: Target,
    guesses: Poses,
    still: np.ndarray,
    checked: SizeCheck | None,
) -> Refit | None:
    """`guesses` have the likeliest first. None if it plainly isn't there.

    A rotation that its symmetry hides is taken not to have happened since it was `still`.
    """
    model, starts = target.model, guesses.centers
    for _ in range(2):
        if (box := box_of(guesses[:1], model, frame, intrinsics)) is None:
            return None
        is_lit = frame.has_color and frame.color[box.slices][::4, ::4].max() > DARK
        scene = Scene(frame, intrinsics, bool(is_lit), window_around(box, frame))
        first = guesses[:1]
        if target.has_colors and target.alike is not None and len(target.alike) > 1:
            # A declared symmetry may not hold for its texture, which still has to be matched.
            turned = first.turned(target.alike)
            scores = rough_scores(
                scene.images, target.tables, scene.images.depth > 0, *turned.arrays()
            )
            first = turned[[int(scores.argmax())]]
        (best,) = fit(scene, target, first, FROM_AFAR)
        if best.logit < SURE_LOGIT:
            others = fit(scene, target, guesses, (6, 4, *FROM_AFAR))
            best = max([best, *others], key=lambda e: e.logit + RELUCTANCE * (e is best))
        if math.dist(best.center, guesses.centers[0]) < OFF_CENTER * model.diameter:
            break
        guesses = best.pose
    jump = np.linalg.norm(starts - best.center, axis=1).min()
    if jump > MAX_JUMP * model.diameter or not (box := box_of(best.pose, model, frame, intrinsics)):
        return None
    if best.logit + PRIOR < -SURE_LOGIT or not len(best.pixels) or Twins.of(target).unseat(best):
        return None
    if checked and best.logit < checked.logit - MAX_PLUNGE:
        return None
    # Other sizes are dear to try, and needn't be while it fits as well as when they last were.
    if not checked or best.logit < checked.logit - MAX_DROP:
        checked = size_check(best)
    at = Poses(unspun(best.pose.rotations[0], still, target)[None], best.pose.centers)
    pose = replace(pose_of(replace(best, pose=at), at.rotations[0]), position=best.position)
    spots = best.pixels[np.linspace(0, len(best.pixels) - 1, len(SPOTS)).astype(int)]
    look = shades_of(scene.images.color.reshape(-1, 3)[spots])
    return Refit(
        at,
        1 / (1 + math.exp(-Finding([best], checked).logit - PRIOR)),
        pose,
        box,
        look,
        best.beneath,
        checked,
    )


def box_of(at: Poses, surface: ObjectModel, frame: Frame, intrinsics: Intrinsics) -> Box | None:
    """Of what is in the picture, hidden or not."""
    points = at.to_view(surface.planes[:3, :400])[:, 0].T
    # A distorting lens would fold what is far to its side back into the picture.
    reach = np.array(frame.size) / (intrinsics.fx, intrinsics.fy) * (4 if intrinsics.fisheye else 1)
    is_ahead = (points[:, 2] > NEAREST) & (np.abs(points[:, :2]) < reach * points[:, 2:]).all(1)
    if not is_ahead.any():
        return None
    box = Box(*cv2.boundingRect(project(intrinsics, points[is_ahead]).astype(np.float32)))
    box = box.clipped(*frame.size)
    return box if min(box.width, box.height) >= MIN_SIDE else None


def unspun(rotation: np.ndarray, still: np.ndarray, target: Target) -> np.ndarray:
    """Of the rotations that give the same pose, the one nearest to `still`."""
    if (turns := target.alike) is None:
        return still
    same = rotation @ turns
    rotation = same[np.einsum('kij,ij->k', same, still).argmax()]
    for axis in target.symmetry.axes[:1]:
        # `turns` go round a free axis in steps, which would leave it room to creep.
        rest = cv2.Rodrigues(rotation.T @ still)[0].ravel()
        rotation = rotation @ about_axis(axis, rest @ axis / math.hypot(*axis))
    return rotation


# After so many seconds out of sight, or between two frames, it may have been turned over or
# swapped, and needs a fresh fit.
BLINK, MAX_PERIOD = 0.15, 0.75
UP = np.array([0.0, -1, 0])  # of a level camera
# Of what depth confirmed in its fresh fit. Behind a hand, what is left of a thing lets it slide.
MIN_SHOWN = 0.5
MAX_CHANGE = 0.15  # of its palette, from one frame to the next
SURE = 0.9  # a score
MAX_FALL = 0.3  # of a score from one frame to the next, beyond which only a fresh fit will do


def is_fitted(outcome: Outcome | None) -> bool:
    return isinstance(outcome, Answer) and bool(
        outcome.recognized and outcome.pose and outcome.pose.origin
    )


@dataclass(eq=False, kw_only=True)
class PoseTrack(Track):
    """Its place is its surface's centre, and its detection's follow-up has its pose."""

    predictor: Predictor
    min_score: float
    fresh: Answer  # the last one from a search of all its poses
    rotation: np.ndarray  # if it has not turned since it was seen
    spin: np.ndarray = field(default_factory=lambda: np.zeros(3))  # a second, in its own axes
    up: np.ndarray  # unit
    beneath: Plane | None = None  # the plane around it, where it was seen
    look: np.ndarray = field(default_factory=lambda: np.zeros(0))  # none after a fresh fit
    checked: SizeCheck | None = None
    rest: float = 0.0  # seconds until a search near it may be tried again
    overlooked: int = 0  # by searches in a row, while it was in sight

    @classmethod
    def of(
        cls,
        found: Detection,
        predictor: Predictor,
        min_score: float | None = None,
        up: np.ndarray = UP,
    ) -> PoseTrack:
        """From a detection whose follow-up `is_fitted`."""
        answer = found.follow_up
        assert isinstance(answer, Answer) and answer.pose and answer.pose.origin
        surface = predictor.task.surfaces[answer.hypotheses[0].label]
        pose = RigidTransform.of(answer.pose.orientation, answer.pose.origin)
        place, size = pose(surface.center), surface.diameter
        up = from_quaternion(found.extent.orientation)[:, 2] if found.extent else up
        return cls(
            found,
            place,
            size,
            predictor=predictor,
            min_score=min_score or MIN_SCORE,
            fresh=answer,
            rotation=pose.rotation,
            up=up,
            beneath=found.support,
        )

    @property
    def label(self) -> str:
        return self.fresh.hypotheses[0].label

    @property
    def surface(self) -> ObjectModel:
        return self.predictor.task.surfaces[self.label]

    @property
    def target(self) -> Target:
        return targets_of(self.predictor.task)[self.label]

    @property
    def at(self) -> Poses:
        return Poses(self.rotation[None], self.place[None])

    @property
    def is_recent(self) -> bool:
        return self.unseen < (MAX_PERIOD if self.misses == 1 else BLINK)

    @property
    def is_sure(self) -> bool:
        return self._fresh_score >= SURE

    def advance(self, flow: Flow) -> None:
        super().advance(flow)
        self.up = flow.camera.rotation @ self.up
        self.rotation, self.rest = flow.camera.rotation @ self.rotation, self.rest - flow.seconds

    def expected(self) -> Poses:
        """The likeliest first."""
        places = self.guesses()
        turned = self.rotation @ turns_by(self.spin[None] * min(self.unseen, COAST))[0]
        rotations = np.stack([turned] * (len(places) - 1) + [self.rotation])
        # Until it has been seen to move, only the flow knows that it does.
        is_new = self.shift is not None and self.sightings < ESTABLISHED
        return Poses(rotations, places)[[1, 0, 2] if is_new else slice(None)]

    def refit(self, sight: FlowFrame) -> Refit | None:
        if sight.frame.depth is None:
            return None
        checked = self.checked if self.unseen < BLINK else None
        fit = refit(
            sight.frame, sight.intrinsics, self.target, self.expected(), self.rotation, checked
        )
        if not fit or fit.score < self.min_score or fit.pose.fit < MIN_SHOWN * self._fresh_pose.fit:
            return None
        if self.is_recent and fit.score < self.found.score - MAX_FALL:
            return None
        # A mesh's colours are only roughly the thing's. The last frame's are exactly so.
        is_swapped = (
            self.is_recent and self.look.size and palette_distance(self.look, fit.look) > MAX_CHANGE
        )
        return None if is_swapped else fit

    def follow(self, fit: Refit, frame: Frame) -> None:
        # No refinement is surer of the pose than the search that ruled out the others.
        score = min(fit.score, self._fresh_score)
        error = max(fit.pose.orientation_error, self._fresh_pose.orientation_error)
        answer = replace(
            self.fresh,
            stamp=frame.stamp,
            hypotheses=(Hypothesis(self.label, score),),
            pose=replace(fit.pose, orientation_error=error),
            position_fault='',
        )
        answer = with_mesh_box(self.predictor.task, answer)
        self.beneath, self.look = fit.beneath, fit.look
        found = Detection(self.label, score, fit.box, fit.pose.position, answer)
        turn = cv2.Rodrigues(self.rotation.T @ fit.at.rotations[0])[0].ravel()
        self.spin += self.trust * (turn / self.unseen - self.spin)
        self.rotation, self.checked = fit.at.rotations[0], fit.checked
        self.see(found, fit.at.centers[0])

    def adopt(self, other: PoseTrack) -> None:
        """Go on from another track of the same thing, which is seen in this frame."""
        answer = other.found.follow_up
        assert isinstance(answer, Answer) and answer.pose and answer.pose.origin
        rotation = unspun(other.rotation, self.rotation, self.target)
        still = self.target.symmetry.still_point(self.surface.center)
        x, y, z = (answer.pose.origin + (other.rotation - rotation) @ still).tolist()
        pose = replace(answer.pose, orientation=to_quaternion(rotation), origin=(x, y, z))
        if not (self.is_seen and self._has_pose_of(other)):
            self.spin = np.zeros(3)
        self.see(replace(other.found, follow_up=replace(answer, pose=pose)), other.place)
        self.up, self.look = other.up, other.look
        self.fresh, self.rotation, self.beneath = other.fresh, rotation, other.beneath

    def is_at(self, other: PoseTrack) -> bool:
        """Whether the two can't both be there, as one would be inside the other."""
        offsets, normals, _ = self.surface.offsets(
            self.at.to_surface(other.at.to_view(other.surface.planes[:3, :100])[:, 0])
        )
        is_inside = dot(offsets, normals) < 0.02 * self.size
        return bool(np.mean(is_inside & (length(offsets) < self.size / 4)) > 0.4)

    def overrules(self, followed: PoseTrack) -> bool:
        """Whether this fresh fit says more than what has been followed in its place."""
        if self._has_pose_of(followed):
            own, others = (each._fresh_pose.orientation_error for each in (self, followed))
            return own < 1.5 * others
        return self._fresh_score >= min(followed._fresh_score, SURE)

    @property
    def score_to_resume(self) -> float:
        """For a fit where it was lost. That comes at every loss, so a lookalike would get lucky."""
        return max(self.min_score, min(self._fresh_score, SURE) - 0.15)

    @property
    def _fresh_score(self) -> float:
        return self.fresh.hypotheses[0].score

    @property
    def _fresh_pose(self) -> Pose:
        assert self.fresh.pose
        return self.fresh.pose

    def _has_pose_of(self, other: PoseTrack) -> bool:
        apart = self.at.apart(other.at, self.surface, self.target.alike)
        return self.label == other.label and apart[0] < SAME_POSE

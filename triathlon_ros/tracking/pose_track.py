"""One instance of a mesh, from frame to frame."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.motion import Motion
from triathlon_ros.frames.rotations import from_quaternion, to_quaternion
from triathlon_ros.geometry.extent import Plane
from triathlon_ros.geometry.fitting import Target
from triathlon_ros.geometry.poses import SAME_POSE, Poses, turns_by
from triathlon_ros.geometry.surface import Surface, dot, length
from triathlon_ros.inference.predictor import Predictor
from triathlon_ros.pose.fitted_pose import alike, with_mesh_box
from triathlon_ros.tasks.answer import Answer, Detection, Hypothesis, Outcome, Pose
from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tasks.task import MIN_SCORE
from triathlon_ros.tracking.flow import Flow, Sight
from triathlon_ros.tracking.palettes import difference
from triathlon_ros.tracking.refit import Refit, SizeCheck, refit, unspun
from triathlon_ros.tracking.tracks import COAST, ESTABLISHED, Track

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
    size_check: SizeCheck = field(default_factory=SizeCheck)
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
        pose = Motion.of(answer.pose.orientation, answer.pose.origin)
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
    def surface(self) -> Surface:
        return self.predictor.task.surfaces[self.label]

    @property
    def symmetry(self) -> Symmetry:
        return self.predictor.task.info.symmetries.get(self.label, Symmetry())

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

    def refit(self, sight: Sight) -> Refit | None:
        if sight.frame.depth is None:
            return None
        target = Target(self.label, self.surface, alike(self.symmetry), self.rotation)
        check = self.size_check if self.unseen < BLINK else SizeCheck()
        fit = refit(sight.frame, sight.lens, target, self.symmetry, self.expected(), check)
        if not fit or fit.score < self.min_score or fit.pose.fit < MIN_SHOWN * self._fresh_pose.fit:
            return None
        if self.is_recent and fit.score < self.found.score - MAX_FALL:
            return None
        # A mesh's colours are only roughly the thing's. The last frame's are exactly so.
        is_swapped = (
            self.is_recent and self.look.size and difference(self.look, fit.look) > MAX_CHANGE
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
        self.rotation, self.size_check = fit.at.rotations[0], fit.size_check
        self.see(found, fit.at.centers[0])

    def adopt(self, other: PoseTrack) -> None:
        """Go on from another track of the same thing, which is seen in this frame."""
        answer = other.found.follow_up
        assert isinstance(answer, Answer) and answer.pose and answer.pose.origin
        rotation = unspun(other.rotation, self.rotation, self.symmetry)
        still = self.symmetry.still_point(self.surface.center)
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
        apart = self.at.apart(other.at, self.surface, alike(self.symmetry))
        return self.label == other.label and apart[0] < SAME_POSE

"""A known pose in the next frame: refined from where it should be, and verified anew."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box, Frame, Intrinsics, Point
from triathlon_ros.frames.lens import project
from triathlon_ros.frames.rotations import about_axis
from triathlon_ros.geometry.cues import cues_of
from triathlon_ros.geometry.extent import Plane
from triathlon_ros.geometry.fitting import Candidate, Target, waver_of
from triathlon_ros.geometry.icp import refine, slid
from triathlon_ros.geometry.objections import MIN_CONFIRMED, Objection, size_objection
from triathlon_ros.geometry.poses import Poses
from triathlon_ros.geometry.surface import Surface, length
from triathlon_ros.geometry.verdict import Verdict
from triathlon_ros.geometry.view import View
from triathlon_ros.geometry.weights import VETO, fitted, merit, presence
from triathlon_ros.pose.fitted_pose import alike, pose_of
from triathlon_ros.pose.found_poses import plane_around
from triathlon_ros.tasks.answer import Pose
from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tracking.palettes import SPOTS

NEAREST, MIN_SIDE = 0.05, 8  # metres, and pixels
# The log odds that it is worth to have been seen there a moment ago.
PRIOR = 1.0
# The merit by which a pose must beat a likelier guess, so that noise moves nothing.
RELUCTANCE = 1.0
# Diameters from the first guess: beyond which the view is cut anew, and it is another thing.
OFF_CENTER, MAX_JUMP = 0.15, 0.6
# A size check holds for a few refits, if its log odds were low and the evidence stays as good.
CLEARLY_NOT, MAX_AGE, MAX_DROP = -3.0, 3, 0.7
# The box is the guess's own outline, so it is no evidence.
BOX_CUES = ('too_large', 'too_small', 'only_a_part')


@dataclass(frozen=True)
class SizeCheck:
    """A third of a refit's work is to see whether the thing has another size."""

    odds: float = 0.0  # the log odds that it had
    presence: float = math.inf  # that its pose had then
    age: int = 0  # refits since

    def holds_for(self, presence: float) -> bool:
        return (
            self.odds < CLEARLY_NOT and self.age < MAX_AGE and presence > self.presence - MAX_DROP
        )


@dataclass(frozen=True, eq=False)
class Refit:
    at: Poses  # a single one, in the camera's axes
    score: float
    pose: Pose
    box: Box
    look: np.ndarray  # a palette
    beneath: Plane | None
    size_check: SizeCheck


def refit(
    frame: Frame,
    lens: Intrinsics,
    target: Target,
    symmetry: Symmetry,
    guesses: Poses,
    check: SizeCheck,
) -> Refit | None:
    """`guesses` are in the camera's axes, the likeliest first. None if it plainly isn't there.

    A turn that its symmetry hides is taken not to have happened since the target's hint.
    """
    surface, starts = target.surface, guesses.centers
    for _ in range(2):
        box = box_of(guesses[:1], surface, frame, lens)
        if box is None or (view := View(frame, box, lens)).is_empty:
            return None
        best, waver = _fitted(guesses.moved(view.to_camera.T), target, view)
        at = best.moved(view.to_camera)
        if np.linalg.norm(at.centers - guesses.centers[:1]) < OFF_CENTER * surface.diameter:
            break
        guesses = at
    jump = np.linalg.norm(starts - at.centers, axis=1).min()
    if jump > MAX_JUMP * surface.diameter or not (box := box_of(at, surface, frame, lens)):
        return None
    assert target.hint is not None
    at = Poses(unspun(at.rotations[0], target.hint, symmetry)[None], at.centers)
    best = at.moved(view.to_camera.T)

    cues = {name: float(each[0]) for name, each in cues_of(best, surface, view, 500).items()}
    cues |= {name: fitted()['usual'][name] for name in BOX_CUES} | {'unlike': 0.0}
    if (odds := presence(cues)) < -VETO or cues['confirmed'] < MIN_CONFIRMED:
        return None
    if check.holds_for(odds):
        check = replace(check, age=check.age + 1)
    else:
        check = SizeCheck(size_objection(best, surface, view).odds, odds)
    target = replace(target, hint=at.rotations[0], prior=PRIOR)
    verdict = Verdict.on([Candidate(target, best, cues, waver, Objection(odds=check.odds))])
    position, look = _shown(best, surface, view)
    pose = replace(pose_of(verdict, view, symmetry), position=position)
    return Refit(
        at, float(verdict.chances[0]), pose, box, look, plane_around(view, at.centers[0]), check
    )


def box_of(at: Poses, surface: Surface, frame: Frame, lens: Intrinsics) -> Box | None:
    """Of what is in the picture, hidden or not."""
    points = at.to_view(surface.planes[:3, :400])[:, 0].T
    # A distorting lens would fold what is far to its side back into the picture.
    reach = np.array(frame.size) / (lens.fx, lens.fy) * (4 if lens.fisheye else 1)
    is_ahead = (points[:, 2] > NEAREST) & (np.abs(points[:, :2]) < reach * points[:, 2:]).all(1)
    if not is_ahead.any():
        return None
    box = Box(*cv2.boundingRect(project(lens, points[is_ahead]).astype(np.float32)))
    box = box.clipped(*frame.size)
    return box if min(box.width, box.height) >= MIN_SIDE else None


def unspun(rotation: np.ndarray, still: np.ndarray, symmetry: Symmetry) -> np.ndarray:
    """Of the rotations that give the same pose, the one nearest to `still`."""
    if (turns := alike(symmetry)) is None:
        return still
    same = rotation @ turns
    rotation = same[np.einsum('kij,ij->k', same, still).argmax()]
    for axis in symmetry.axes[:1]:
        # `turns` go round a free axis in steps, which would leave it room to creep.
        rest = cv2.Rodrigues(rotation.T @ still)[0].ravel()
        rotation = rotation @ about_axis(axis, rest @ axis / math.hypot(*axis))
    return rotation


def _fitted(poses: Poses, target: Target, view: View) -> tuple[Poses, tuple[float, float]]:
    """The best, and the metres and radians within which others are about as likely."""
    surface, cloud, normals, tolerance = target.surface, view.cloud, view.normals, view.tolerance
    few = cloud[:, :150], normals[:, :150]
    poses = refine(poses, surface, *few, [3 * tolerance, 2 * tolerance, 1.5 * tolerance])
    # Depth can't see a can spin or a box slide along its face, so its print must tell.
    poses += slid(poses[:1], surface, *few, tolerance)
    cues = cues_of(poses, surface, view, 200)
    merits = merit({name: cues[name] for name in cues if name not in BOX_CUES})
    merits[0] += RELUCTANCE
    index = int(merits.argmax())
    best = refine(poses[[index]], surface, cloud[:, :400], normals[:, :400], [tolerance] * 2)
    return best, waver_of(poses, np.exp(merits - merits.max()), index, target)


def _shown(pose: Poses, surface: Surface, view: View) -> tuple[Point, np.ndarray]:
    """The middle and the palette of the surface that is seen, whatever else is in its box."""
    gaps = length(surface.offsets(pose.to_surface(view.cloud[:, :200]))[0])[0]
    own = np.flatnonzero(gaps <= max(view.tolerance, gaps.min()))
    x, y, z = (view.to_camera @ np.median(view.cloud[:, own], axis=1)).tolist()
    return (x, y, z), view.shades[:, own[: len(SPOTS)]]

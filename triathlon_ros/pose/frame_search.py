"""Every instance of the object models in a whole frame, each once.

Leads are cheap and many. The best get a box from their own outline, and the fit that any box gets.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import project
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.inference.streams import Embed
from triathlon_ros.pose.box_search import fit
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.features import (
    frame_features,
    frame_presence_logit,
    presence_logit,
    proposal_logit,
)
from triathlon_ros.pose.frame_view import FrameView, too_far
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.pose.proposals import Spots, leads_from
from triathlon_ros.pose.verification import PoseHypothesis, Target, Verdict
from triathlon_ros.scheduler import checkpoint

# For all surfaces together, and the least and most for one.
ANCHORS, ANCHORS_EACH = 480, (20, 120)
# Log odds: from which a lead is worth a second fit, and how far behind another label competes.
WORTH_A_RETRY, RIVALRY = -2.5, 1.5
MAX_FINDINGS = 100
# The share of its pixels that a thing may have in common with others.
MAX_SHARED = 0.4
# The overlap from which a pose's box counts as the one that it was fitted in.
SAME_BOX = 0.88
SIGN_POINTS = 400


@dataclass(frozen=True)
class Effort:
    """For each surface in a round. A few surfaces leave time for more than many do."""

    anchors: int  # times those that its spots are worth
    proposals: int
    least_odds: float  # of a lead that is worth a fit
    misses: int  # fits that may come to nothing, of all surfaces together


THOROUGH, HASTY = Effort(4, 5, -4.5, 3), Effort(2, 3, -3.5, 4)


@dataclass(frozen=True, eq=False)
class PoseProposal:
    target: Target
    pose: Poses  # a single one, in the camera's axes
    odds: float
    pixels: np.ndarray  # of the overview, that lie on it
    box: Box  # around all of it, hidden or not


@dataclass(frozen=True, eq=False)
class VerifiedPose:
    """A surface that is more likely there than not. Its pose may still be in doubt."""

    verdict: Verdict
    view: BoxView
    proposal: PoseProposal  # of the best pose


class FrameSearch:
    """`targets` are all that a thing might be. If a label is `wanted`, only it is sought."""

    def __init__(
        self,
        frame: Frame,
        intrinsics: Intrinsics,
        layout: Layout,
        targets: Sequence[Target],
        eye: Embed,
        wanted: str = '',
    ) -> None:
        self._frame, self._intrinsics, self._targets, self._embed = frame, intrinsics, targets, eye
        self._sought = [each for each in targets if wanted in ('', each.label)]
        self.frame_view = FrameView(layout, max(each.surface.diameter for each in self._sought))
        self._taken = np.zeros(len(self.frame_view.faces), bool)
        self._failed: list[PoseProposal] = []

    def findings(self) -> list[VerifiedPose]:
        findings, sought = list[VerifiedPose](), self._sought
        while sought and len(findings) < MAX_FINDINGS:
            findings += (found := self._round(sought))
            # Where there are two of a kind, there may be more than one round has leads for.
            counts = Counter(each.proposal.target.label for each in found)
            sought = [each for each in sought if counts[each.label] > 1]
        return findings

    def proposals(self, sought: Sequence[Target]) -> list[PoseProposal]:
        """Best first."""
        spots, proposals = Spots(self.frame_view, self._taken), []
        worths = [spots.worth(each.surface) for each in sought]
        wishes = np.array([worth.sum() for worth in worths])
        shares = (ANCHORS * np.sqrt(wishes) / (np.sqrt(wishes).sum() + 1e-9)).clip(*ANCHORS_EACH)
        effort = _effort(sought)
        counts = np.minimum(np.rint(wishes * effort.anchors), shares).astype(int)
        for target, worth, count in zip(sought, worths, counts.tolist(), strict=True):
            if count:
                anchors = spots.drawn(worth, count)
                poses, odds = leads_from(anchors, target.surface, self.frame_view, effort.proposals)
                promising = np.flatnonzero(odds > effort.least_odds).tolist()
                proposals += [self._proposal(target, poses[[i]], odds[i]) for i in promising]
        return sorted(proposals, key=lambda each: -each.odds)

    def fitted(
        self, box: Box, proposals: Sequence[PoseProposal], likes: Sequence[Target] = ()
    ) -> tuple[BoxView, list[PoseHypothesis]] | None:
        """The first lead's surface; the other leads and the `likes` compete."""
        if (
            min(box.width, box.height) < 2
            or (view := BoxView(self._frame, box, self._intrinsics)).is_empty
        ):
            return None
        targets = {each.label: each for each in likes}
        for proposal in reversed(proposals):
            targets[proposal.target.label] = replace(proposal.target, start=proposal.pose)
        return view, fit(view, [*targets.values()], self._embed, proposals[0].target.label)

    def evidence(self, view: BoxView, best: PoseHypothesis) -> dict[str, float]:
        """On whether a surface is there, from its best pose."""
        pose = best.pose.moved(view.to_camera)
        features = frame_features(pose, best.target.surface, self.frame_view, SIGN_POINTS)
        odds = max(float(presence_logit(best.features)), -10)
        return {name: float(values[0]) for name, values in features.items()} | {'presence': odds}

    def _round(self, sought: Sequence[Target]) -> list[VerifiedPose]:
        proposals, findings = [each for each in self.proposals(sought) if self._is_open(each)], []
        misses = _effort(sought).misses
        while proposals and misses > 0:
            first = proposals[0]
            rivals = [
                e for e in proposals[1:] if e.odds > first.odds - RIVALRY and _overlap(e, first)
            ]
            finding = self._verified(first.box, [first, *rivals])
            if not finding and first.odds > WORTH_A_RETRY:
                # A lead on the right thing may still be turned wrongly, and its box with it.
                box = self._box_around(
                    self.frame_view.points[:, self.frame_view.faces_of(first.pixels)]
                )
                if 0.25 < box.overlap(first.box) < SAME_BOX:
                    finding, misses = self._verified(box, [first, *rivals]), misses - 1
            if finding and not self._is_taken(finding.proposal):
                findings.append(finding)
                self._taken[finding.proposal.pixels] = True
            else:
                self._failed += [first, *rivals]
                misses -= 1
            proposals = [
                each for each in proposals[1:] if each not in rivals and self._is_open(each)
            ]
        return findings

    def _verified(
        self, box: Box, proposals: Sequence[PoseProposal], may_move: bool = True
    ) -> VerifiedPose | None:
        likes = [
            each for each in self._targets if each.surface.is_like(proposals[0].target.surface)
        ]
        if not (outcome := self.fitted(box, proposals, likes)):
            return None
        view, candidates = outcome
        # The box is the pose's own, and so no evidence. The frame around it must make up for that.
        weighed, logits = dict[Target, Target](), {}
        for best in candidates:
            if best.target not in weighed:
                evidence = self.evidence(view, best)
                loss = float(too_far(np.array(view.distance), best.target.surface.diameter))
                doubt = min(
                    frame_presence_logit(evidence) - loss - presence_logit(best.features), 0
                )
                weighed[best.target] = replace(best.target, prior=doubt)
                logits[best.target.label] = proposal_logit(evidence) - loss
        verdict = Verdict.on([replace(each, target=weighed[each.target]) for each in candidates])

        best = verdict.ranked[0]
        target, pose = replace(best.target, prior=0), best.pose.moved(view.to_camera)
        proposal = self._proposal(target, pose, logits[target.label])
        if may_move and proposal.box.overlap(box) < SAME_BOX and proposal.odds > HASTY.least_odds:
            return self._verified(proposal.box, [proposal, *proposals], may_move=False)
        is_there = verdict.chances.sum() > 0.5 and len(proposal.pixels) > 0
        return VerifiedPose(verdict, view, proposal) if is_there else None

    def _proposal(self, target: Target, pose: Poses, odds: float) -> PoseProposal:
        box = self._box_around(pose.to_view(target.surface.planes[:3])[:, 0])
        return PoseProposal(
            target, pose, float(odds), self.frame_view.pixels_on(target.surface, pose), box
        )

    def _is_open(self, proposal: PoseProposal) -> bool:
        checkpoint()
        failed = (each for each in self._failed if each.target.label == proposal.target.label)
        return not (
            self._is_taken(proposal) or any(e.box.overlap(proposal.box) > SAME_BOX for e in failed)
        )

    def _is_taken(self, proposal: PoseProposal) -> bool:
        return bool(self._taken[proposal.pixels].sum() > MAX_SHARED * len(proposal.pixels))

    def _box_around(self, points: np.ndarray) -> Box:
        pixels = project(self._intrinsics, points[:, points[2] > 1e-3].T)
        if not len(pixels):
            return Box(0, 0, 0, 0)
        # It may stick out of the picture, or a fit in it would favour the poses that don't.
        size = np.array(self._frame.size)
        pixels = pixels.clip(-0.3 * size, 1.3 * size)
        low, high = pixels.min(axis=0), pixels.max(axis=0) + 1
        return Box(*low.tolist(), *(high - low).tolist())


def _effort(sought: Sequence[Target]) -> Effort:
    return THOROUGH if len(sought) * ANCHORS_EACH[1] <= ANCHORS else HASTY


def _overlap(first: PoseProposal, second: PoseProposal) -> bool:
    """Whether they are of one thing."""
    shared = len(np.intersect1d(first.pixels, second.pixels, assume_unique=True))
    return shared > 0.6 * max(len(first.pixels), len(second.pixels))

"""Every instance of known surfaces in a whole frame, each once.

Leads are cheap and many. The best get a box from their own outline, and the fit that any box gets.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.lens import project
from triathlon_ros.geometry.fitting import Candidate, Target, fit
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.geometry.leads import Spots, leads_from
from triathlon_ros.geometry.likeness import Eye
from triathlon_ros.geometry.overview import Overview, too_far
from triathlon_ros.geometry.poses import Poses
from triathlon_ros.geometry.signs import signs_of
from triathlon_ros.geometry.verdict import Verdict
from triathlon_ros.geometry.view import View
from triathlon_ros.geometry.weights import presence, presence_in_frame, promise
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
    leads: int
    least_odds: float  # of a lead that is worth a fit
    misses: int  # fits that may come to nothing, of all surfaces together


THOROUGH, HASTY = Effort(4, 5, -4.5, 3), Effort(2, 3, -3.5, 4)


@dataclass(frozen=True, eq=False)
class Lead:
    target: Target
    pose: Poses  # a single one, in the camera's axes
    odds: float
    pixels: np.ndarray  # of the overview, that lie on it
    box: Box  # around all of it, hidden or not


@dataclass(frozen=True, eq=False)
class Finding:
    """A surface that is more likely there than not. Its pose may still be in doubt."""

    verdict: Verdict
    view: View
    lead: Lead  # of the best pose


class Search:
    """`targets` are all that a thing might be. If a label is `wanted`, only it is sought."""

    def __init__(
        self,
        frame: Frame,
        lens: Intrinsics,
        layout: Layout,
        targets: Sequence[Target],
        eye: Eye,
        wanted: str = '',
    ) -> None:
        self._frame, self._lens, self._targets, self._eye = frame, lens, targets, eye
        self._sought = [each for each in targets if wanted in ('', each.label)]
        self.overview = Overview(layout, max(each.surface.diameter for each in self._sought))
        self._taken = np.zeros(len(self.overview.faces), bool)
        self._failed: list[Lead] = []

    def findings(self) -> list[Finding]:
        findings, sought = list[Finding](), self._sought
        while sought and len(findings) < MAX_FINDINGS:
            findings += (found := self._round(sought))
            # Where there are two of a kind, there may be more than one round has leads for.
            counts = Counter(each.lead.target.label for each in found)
            sought = [each for each in sought if counts[each.label] > 1]
        return findings

    def leads(self, sought: Sequence[Target]) -> list[Lead]:
        """Best first."""
        spots, leads = Spots(self.overview, self._taken), []
        worths = [spots.worth(each.surface) for each in sought]
        wishes = np.array([worth.sum() for worth in worths])
        shares = (ANCHORS * np.sqrt(wishes) / (np.sqrt(wishes).sum() + 1e-9)).clip(*ANCHORS_EACH)
        effort = _effort(sought)
        counts = np.minimum(np.rint(wishes * effort.anchors), shares).astype(int)
        for target, worth, count in zip(sought, worths, counts.tolist(), strict=True):
            if count:
                anchors = spots.drawn(worth, count)
                poses, odds = leads_from(anchors, target.surface, self.overview, effort.leads)
                promising = np.flatnonzero(odds > effort.least_odds).tolist()
                leads += [self._lead(target, poses[[i]], odds[i]) for i in promising]
        return sorted(leads, key=lambda each: -each.odds)

    def fitted(
        self, box: Box, leads: Sequence[Lead], likes: Sequence[Target] = ()
    ) -> tuple[View, list[Candidate]] | None:
        """The first lead's surface; the other leads and the `likes` compete."""
        if min(box.width, box.height) < 2 or (view := View(self._frame, box, self._lens)).is_empty:
            return None
        targets = {each.label: each for each in likes}
        for lead in reversed(leads):
            targets[lead.target.label] = replace(lead.target, start=lead.pose)
        return view, fit(view, [*targets.values()], self._eye, leads[0].target.label)

    def evidence(self, view: View, best: Candidate) -> dict[str, float]:
        """On whether a surface is there, from its best pose."""
        pose = best.pose.moved(view.to_camera)
        signs = signs_of(pose, best.target.surface, self.overview, SIGN_POINTS)
        odds = max(float(presence(best.cues)), -10)
        return {name: float(values[0]) for name, values in signs.items()} | {'presence': odds}

    def _round(self, sought: Sequence[Target]) -> list[Finding]:
        leads, findings = [each for each in self.leads(sought) if self._is_open(each)], []
        misses = _effort(sought).misses
        while leads and misses > 0:
            first = leads[0]
            rivals = [e for e in leads[1:] if e.odds > first.odds - RIVALRY and _overlap(e, first)]
            finding = self._verified(first.box, [first, *rivals])
            if not finding and first.odds > WORTH_A_RETRY:
                # A lead on the right thing may still be turned wrongly, and its box with it.
                box = self._box_around(
                    self.overview.points[:, self.overview.faces_of(first.pixels)]
                )
                if 0.25 < box.overlap(first.box) < SAME_BOX:
                    finding, misses = self._verified(box, [first, *rivals]), misses - 1
            if finding and not self._is_taken(finding.lead):
                findings.append(finding)
                self._taken[finding.lead.pixels] = True
            else:
                self._failed += [first, *rivals]
                misses -= 1
            leads = [each for each in leads[1:] if each not in rivals and self._is_open(each)]
        return findings

    def _verified(self, box: Box, leads: Sequence[Lead], may_move: bool = True) -> Finding | None:
        likes = [each for each in self._targets if each.surface.is_like(leads[0].target.surface)]
        if not (outcome := self.fitted(box, leads, likes)):
            return None
        view, candidates = outcome
        # The box is the pose's own, and so no evidence. The frame around it must make up for that.
        weighed, promises = dict[Target, Target](), {}
        for best in candidates:
            if best.target not in weighed:
                evidence = self.evidence(view, best)
                loss = float(too_far(np.array(view.distance), best.target.surface.diameter))
                doubt = min(presence_in_frame(evidence) - loss - presence(best.cues), 0)
                weighed[best.target] = replace(best.target, prior=doubt)
                promises[best.target.label] = promise(evidence) - loss
        verdict = Verdict.on([replace(each, target=weighed[each.target]) for each in candidates])

        best = verdict.ranked[0]
        target, pose = replace(best.target, prior=0), best.pose.moved(view.to_camera)
        lead = self._lead(target, pose, promises[target.label])
        if may_move and lead.box.overlap(box) < SAME_BOX and lead.odds > HASTY.least_odds:
            return self._verified(lead.box, [lead, *leads], may_move=False)
        is_there = verdict.chances.sum() > 0.5 and len(lead.pixels) > 0
        return Finding(verdict, view, lead) if is_there else None

    def _lead(self, target: Target, pose: Poses, odds: float) -> Lead:
        box = self._box_around(pose.to_view(target.surface.planes[:3])[:, 0])
        return Lead(target, pose, float(odds), self.overview.pixels_on(target.surface, pose), box)

    def _is_open(self, lead: Lead) -> bool:
        checkpoint()
        failed = (each for each in self._failed if each.target.label == lead.target.label)
        return not (self._is_taken(lead) or any(e.box.overlap(lead.box) > SAME_BOX for e in failed))

    def _is_taken(self, lead: Lead) -> bool:
        return bool(self._taken[lead.pixels].sum() > MAX_SHARED * len(lead.pixels))

    def _box_around(self, points: np.ndarray) -> Box:
        pixels = project(self._lens, points[:, points[2] > 1e-3].T)
        if not len(pixels):
            return Box(0, 0, 0, 0)
        # It may stick out of the picture, or a fit in it would favour the poses that don't.
        size = np.array(self._frame.size)
        pixels = pixels.clip(-0.3 * size, 1.3 * size)
        low, high = pixels.min(axis=0), pixels.max(axis=0) + 1
        return Box(*low.tolist(), *(high - low).tolist())


def _effort(sought: Sequence[Target]) -> Effort:
    return THOROUGH if len(sought) * ANCHORS_EACH[1] <= ANCHORS else HASTY


def _overlap(first: Lead, second: Lead) -> bool:
    """Whether they are of one thing."""
    shared = len(np.intersect1d(first.pixels, second.pixels, assume_unique=True))
    return shared > 0.6 * max(len(first.pixels), len(second.pixels))

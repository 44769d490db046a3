"""A pose task whose object models are scanned in from a folder of views."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from triathlon_ros.errors import BadData, BadFrame, BadInput, TriathlonError
from triathlon_ros.fewshot.task import FolderTask, label_in
from triathlon_ros.fewshot.views import MASK, Placing, StoredView, TaskFolder, view_files
from triathlon_ros.frames.files import read_mask
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.transforms import RigidTransform, to_quaternion
from triathlon_ros.inference.predictor import picture_fault
from triathlon_ros.pose.estimator import LOOK
from triathlon_ros.pose.fusion import ScanView, fused
from triathlon_ros.pose.scanning import first_view, next_view, outlined, scene_of, view_of
from triathlon_ros.pose.symmetry import symmetry_of
from triathlon_ros.pose.target import targets_of
from triathlon_ros.tasks.object_model import ObjectModel, Symmetry
from triathlon_ros.tasks.task import Task

MAX_VIEWS, MAX_LABELS = 60, 200
# Metres across a thing's first view. More is a wall or a table, or depth in another unit.
MAX_DIAMETER = 1.0


@dataclass(frozen=True, eq=False)
class Scan:
    id: str  # Views with another one have another frame.
    views: tuple[ScanView, ...]
    model: ObjectModel
    symmetry: Symmetry | None

    @classmethod
    def of(cls, id: str, views: Iterable[ScanView]) -> Scan:
        model = fused(views := tuple(views))
        return cls(id, views, model, symmetry_of(model))


class ScannedTask(FolderTask):
    def __init__(self, folder: TaskFolder, base: Task, warn: Callable[[str], None]) -> None:
        self.scans: dict[str, Scan] = {}
        self._stored: dict[str, list[StoredView]] = {}  # that each label's scan was made of
        super().__init__(folder, base, warn)

    def scanned(
        self, label: str, seen: Observation, box: Box, numbers: np.ndarray, stands_apart: bool
    ) -> tuple[Scan, dict[str, bytes]]:
        """The label's scan with this view, and the view's files. Nothing changes yet."""
        self._check_room(label)
        seen.require_intrinsics()
        if fault := seen.depth_fault(box) or picture_fault(seen, box, LOOK):
            raise BadFrame(f"this view can't be scanned: {fault}")
        mask, support = outlined(seen.cleared, box, numbers, stands_apart)
        scene = scene_of(seen.cleared, mask)
        if before := self.scans.get(label):
            view = next_view(scene, support, targets_of(self.task)[label], before.views)
            scan = Scan.of(before.id, (*before.views, view))
        else:
            scan = Scan.of(secrets.token_hex(4), [view := first_view(scene, support, seen.turns)])
            if scan.model.diameter > MAX_DIAMETER:
                raise BadFrame(
                    f'what is in the box measures {scan.model.diameter:.1f} m, and the limit is '
                    f"{MAX_DIAMETER:g} m; check the box, and depth's unit"
                )
        pose = to_quaternion(view.pose.rotation), tuple(view.pose.translation.tolist())
        placing = Placing(scan.id, *pose, tuple(support.tolist()))
        files = view_files(
            seen.cleared, scene.box or box, 'pose', self.extends_file, scanned=(placing, mask)
        )
        return scan, files

    def add(self, label: str, scan: Scan, files: dict[str, bytes]) -> StoredView:
        """Call it with the teach folder locked. On failure nothing changes."""
        self._check_kind()
        view = self.folder.add(label, files)
        self._stored[label] = [*self._stored.get(label, ()), view]
        self.scans = self.scans | {label: scan}
        self.task = self._with_scans()
        return view

    def _check_room(self, label: str) -> None:
        name = self.base.name
        if label in self.base.info.labels:
            raise BadInput(f"the file of the task '{name}' has '{label}'; scan it as another label")
        if label not in self.scans and len(self.scans) >= MAX_LABELS:
            raise BadInput(f"the task '{name}' has {MAX_LABELS} scans, which is the limit")
        if len(self._stored.get(label, ())) >= MAX_VIEWS:
            raise BadInput(f"'{label}' has {MAX_VIEWS} views, which is the limit of a scan")

    def _read(self, faults: list[str]) -> Task:
        scans: dict[str, Scan] = {}
        for label, views in self.folder.views.items():
            try:
                known = replace(self.base.info, labels=(*self.base.info.labels, *scans))
                if label_in(replace(self.base, info=known), label) in known.labels:
                    raise BadData('the task has that label already')
                is_same = label in self.scans and views == self._stored[label]
                scans[label] = self.scans[label] if is_same else _read_scan(views, faults)
            except TriathlonError as error:
                faults.append(f'{views[0].path.parent}: {error}')
        self.scans, self._stored = scans, self.folder.views
        return self._with_scans()

    def _with_scans(self) -> Task:
        base, scans = self.base, self.scans
        found = {label: each.symmetry for label, each in scans.items() if each.symmetry}
        labels, symmetries = (*base.info.labels, *scans), base.info.symmetries | found
        return replace(
            base,
            info=replace(base.info, labels=labels, symmetries=symmetries),
            surfaces=base.surfaces | {label: each.model for label, each in scans.items()},
        )


def _read_scan(stored: list[StoredView], faults: list[str]) -> Scan:
    views, id = [], ''
    for each in stored:
        try:
            if not (placing := each.info.placing):
                raise BadData(f'it is of kind {each.info.kind}, and the task is not')
            if id not in ('', placing.scan):
                raise BadData("it is of another scan than the label's first view")
            scene = scene_of(each.frame(), read_mask(each.path / MASK))
            pose = RigidTransform.of(placing.orientation, placing.origin)
            views.append(view_of(scene, np.array(placing.support), pose))
            id = placing.scan
        except TriathlonError as error:
            faults.append(f'{each.path}: {error}')
    if not views:
        raise BadData('none of its views can be used')
    return Scan.of(id, views)

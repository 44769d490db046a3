"""The real data sets, and what counts as true in each."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from triathlon_ros import Intrinsics
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import FrameSource, ImageFiles, Sample

MIN_VISIBLE = 0.5  # What shows less is never missed, and to find it is no mistake.
LOOKS = ('textured', 'bare')


@dataclass(frozen=True)
class Shot:
    """A frame and its truth."""

    sample: Sample  # with the boxes of its things
    poses: tuple[Sample, ...] = ()
    occluded: tuple[Sample, ...] = ()

    @property
    def name(self) -> str:
        """SCENE/FRAME in BOP's layout, and otherwise the file's."""
        path = Path(str(self.sample.source))
        return f'{path.parts[-3]}/{path.stem}' if path.parts[-3].isdigit() else path.stem


@dataclass(frozen=True)
class DataSet:
    folder: str
    looks: tuple[str, ...] = ()  # how its meshes are taught, if it has any
    every: int = 1
    has_truth: bool = True
    has_masks: bool = False  # each frame's instances are in label/
    lists_all_things: bool = True  # Otherwise a box on something else may be right.
    # The labels that are judged by ADD-S, besides those whose symmetries the data declares.
    symmetric: tuple[str, ...] = ()
    symmetric_when_bare: tuple[str, ...] = ()
    all_symmetric: bool = False
    unlisted: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # in view, by scene
    absent_from: str = ''  # another set, whose meshes are sought as the absent ones

    @property
    def name(self) -> str:
        return Path(self.folder).name

    def unlisted_in(self, shot: Shot) -> set[str]:
        listed = {each.label for each in (*shot.poses, *shot.occluded)}
        return {*self.unlisted.get(shot.name.partition('/')[0], ())} - listed

    def shots(self, data: Path) -> list[Shot]:
        folder = data / self.folder
        shots = self._labelled(folder) if self.has_truth else _unlabelled(folder)
        return list(shots)[:: self.every]

    def _labelled(self, folder: Path) -> Iterator[Shot]:
        shown, listed = self._poses(folder, MIN_VISIBLE), self._poses(folder, 0)
        for sample in read_dataset(folder, 'detect', min_visible=MIN_VISIBLE).test:
            counted = {(each.label, each.box) for each in shown[sample.source]}
            occluded = [s for s in listed[sample.source] if (s.label, s.box) not in counted]
            yield Shot(sample, tuple(shown[sample.source]), tuple(occluded))

    def _poses(self, folder: Path, min_visible: float) -> dict[FrameSource, list[Sample]]:
        by_frame = defaultdict(list)
        if self.looks:
            for sample in read_dataset(folder, 'pose', min_visible=min_visible).test:
                by_frame[sample.source].append(sample)
        return by_frame


def _unlabelled(folder: Path) -> Iterator[Shot]:
    """BOP's layout without scene_gt.json, which its reader needs."""
    for color in sorted(folder.glob('test/*/rgb/*')):
        scene = color.parents[1]
        camera = json.loads((scene / 'scene_camera.json').read_text())[str(int(color.stem))]
        depth, unit = scene / 'depth' / f'{color.stem}.png', camera.get('depth_scale', 1) / 1000
        source = ImageFiles(color, depth, Intrinsics.from_matrix(camera['cam_K']), unit)
        yield Shot(Sample(source, '', scene.name))


SETS = {
    each.name: each
    for each in (
        DataSet('field/tote_parts', ('bare',), absent_from='ycb_video'),
        DataSet('field/tote_boxes', ('bare',)),
        DataSet('field/groceries', LOOKS, all_symmetric=True),  # Few of them have a texture.
        DataSet('field/desk_video', ('bare',), every=5, lists_all_things=False),
        DataSet(
            'field/cup_bin',
            LOOKS,
            has_truth=False,
            lists_all_things=False,
            unlisted=dict.fromkeys(('000002', '000003'), ('coffee_cup',)),
        ),
        DataSet('field/tables', has_masks=True),
        DataSet('field/shelf', has_masks=True),
        DataSet('tabletop'),
        DataSet('lmo_frames', lists_all_things=False),  # It has no depth to fit a mesh to.
        DataSet(
            'linemod_rgbd',
            LOOKS,
            lists_all_things=False,
            unlisted=dict.fromkeys(('000001', '000006', '000008'), ('ape', 'cat', 'driller')),
            absent_from='ycb_video',
        ),
        DataSet(
            'ycb_video',
            LOOKS,
            symmetric=(
                *('bowl', 'wood_block', 'large_clamp', 'extra_large_clamp', 'foam_brick'),
                'master_chef_can',  # Its scan has another label than the real can.
            ),
            symmetric_when_bare=(
                *('cracker_box', 'sugar_box', 'pudding_box', 'gelatin_box'),
                *('tomato_soup_can', 'tuna_fish_can', 'potted_meat_can', 'large_marker'),
            ),
            unlisted={'000002': ('wood_block',)},
        ),
    )
}

"""Object poses in the layout of the BOP benchmark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from msgspec import Struct

from triathlon_ros.datasets.bop_models import INFO, file_in, label_of, names_in, symmetries_in
from triathlon_ros.datasets.folders import Matrix3, read_json
from triathlon_ros.datasets.sample import (
    FRAMES_A_GROUP,
    Dataset,
    ImageFiles,
    Sample,
    Thing,
    unboxed,
)
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Box, Intrinsics
from triathlon_ros.frames.transforms import nearest_rotation

LAYOUT = 'BOP: train/SCENE/scene_gt.json and test/SCENE/scene_gt.json'
SCENES = '*/*/scene_gt.json'
# The share of an object that must show: for a box around it, and to be found (as BOP has it).
MIN_VISIBLE, MIN_VISIBLE_TO_FIND = 0.8, 0.1


class _Truth(Struct, rename={'rotation': 'cam_R_m2c', 'translation': 'cam_t_m2c'}):
    obj_id: int
    rotation: Matrix3
    translation: tuple[float, float, float] | None = None  # millimetres


class _Visibility(Struct):
    bbox_obj: tuple[float, float, float, float]
    bbox_visib: tuple[float, float, float, float] | None = None
    visib_fract: float = 1.0


class _Camera(Struct, rename={'matrix': 'cam_K'}):
    matrix: Matrix3
    depth_scale: float = 1.0


def matches(folder: Path) -> bool:
    return any(folder.glob(SCENES))


def read(folder: Path, min_visible: float | None = None, detects: bool = False) -> Dataset:
    """A sample for each object, or for a task that `detects`, for each frame."""
    if min_visible is None:
        min_visible = MIN_VISIBLE_TO_FIND if detects else MIN_VISIBLE
    labels = names_in(folder)
    # T-LESS has models_cad/ and others, which list the same symmetries.
    folders = sorted(folder.glob('models*/'), key=lambda f: (not file_in(f, INFO).exists(), f))
    models = folders[0] if folders else folder / 'models'
    dataset = Dataset(folder, [], [], symmetries_in(models, labels))
    dataset.meshes.update({label_of(file.stem, labels): file for file in models.glob('obj_*.ply')})
    for scene in sorted(path.parent for path in folder.glob(SCENES)):
        if scene.parent.name.startswith(('train', 'test')):
            split = dataset.test if scene.parent.name.startswith('test') else dataset.train
            split.extend(_samples(scene, labels, models, dataset, min_visible, detects))
        else:
            dataset.leave_out('scenes in neither train*/ nor test*/', scene)
    if bare := sum(not (sample.mask or detects) for sample in dataset.train):
        dataset.remarks.append(
            f'{bare} objects have no mask, so their backgrounds are learned with them; '
            'add mask_visib/, or add models/ and install the extra [cad]'
        )
    return _with_unlisted(dataset) if detects else dataset


def cameras_in(scene: Path) -> dict[int, tuple[Intrinsics, float]]:
    """By frame, with the metres in a step of depth."""
    cameras = read_json(scene / 'scene_camera.json', dict[int, _Camera])
    return {
        number: (Intrinsics.from_matrix(each.matrix), each.depth_scale * MILLIMETRE)
        for number, each in cameras.items()
    }


def _with_unlisted(dataset: Dataset) -> Dataset:
    """LineMOD's scenes list one object each, and show the others too."""
    by_scene: dict[str, set[str]] = defaultdict(set)
    for sample in dataset.samples:
        by_scene[sample.group.rpartition('/')[0]].update(thing.label for thing in sample.things)
    labels = {*dataset.meshes}.union(*by_scene.values())

    def completed(sample: Sample) -> Sample:
        listed = by_scene[sample.group.rpartition('/')[0]]
        others = unboxed(labels - listed, Path(str(sample.source))) if len(listed) == 1 else ()
        return replace(sample, things=sample.things + others)

    if len(labels) > 1 and (count := sum(len(listed) == 1 for listed in by_scene.values())):
        dataset.remarks.append(
            f'{count} scenes list only one object, so finding another there counts as no mistake'
        )
    return dataset.with_each_split(partial(map, completed))


def _samples(
    scene: Path,
    labels: dict[int, str],
    models: Path,
    dataset: Dataset,
    min_visible: float,
    detects: bool,
) -> Iterator[Sample]:
    truths = read_json(scene / 'scene_gt.json', dict[int, list[_Truth]])
    visibilities = read_json(scene / 'scene_gt_info.json', dict[int, list[_Visibility]])
    cameras = cameras_in(scene)
    colors = {path.stem: path for path in scene.glob('rgb/*')}
    masks = next((scene / name for name in ('mask_visib', 'mask') if (scene / name).is_dir()), None)
    has_depth = (scene / 'depth').is_dir()
    for stem in sorted(colors.keys() - {f'{number:06d}' for number in truths if truths[number]}):
        dataset.leave_out('pictures without a pose', colors[stem])

    for number, objects in sorted(truths.items()):
        if number not in cameras or len(visibilities.get(number, ())) != len(objects):
            raise BadData(f'the JSON files in {scene} disagree about frame {number}')
        stem = f'{number:06d}'
        files = ImageFiles(
            colors.get(stem, scene / 'rgb' / f'{stem}.png'),
            scene / 'depth' / f'{stem}.png' if has_depth else None,
            *cameras[number],
        )
        group = f'{scene.parent.name}/{scene.name}/{number // FRAMES_A_GROUP}'
        listed = list(zip(objects, visibilities[number], strict=True))
        if detects:
            # One that hardly shows counts like a crowd: neither missed, nor wrong to find.
            things = tuple(
                Thing(label_of(truth.obj_id, labels), box, seen.visib_fract < min_visible)
                for truth, seen in listed
                if (box := Box(*(seen.bbox_visib or seen.bbox_obj))).width > 0 and box.height > 0
            )
            yield Sample(files, '', group, things=things)
            continue
        for index, (truth, seen) in enumerate(listed):
            if seen.visib_fract < min_visible:
                dataset.leave_out(f'objects less than {min_visible:.0%} visible', files)
                continue
            sample = Sample(
                files,
                label_of(truth.obj_id, labels),
                group,
                Box(*seen.bbox_obj),
                nearest_rotation(np.reshape(truth.rotation, (3, 3))),
                masks / f'{stem}_{index:06d}.png' if masks else None,
                translation=MILLIMETRE * np.array(truth.translation) if truth.translation else None,
            )
            model = models / f'obj_{truth.obj_id:06d}.ply'
            yield sample if masks else _outlined(sample, files, model)


def _outlined(sample: Sample, files: ImageFiles, model: Path) -> Sample:
    """Without a silhouette the background stays, and a pose network learns the table instead."""
    rotation, translation = sample.rotation, sample.translation
    if rotation is None or translation is None or not (model.exists() and find_spec('embreex')):
        return sample
    from triathlon_ros.datasets.rendered import projected_silhouette

    return replace(sample, mask=partial(projected_silhouette, model, files, rotation, translation))

"""The questions of scripts/aarch64: prepare FOLDER, ask FOLDER NAME, or compare FOLDER NAME.

It uses only the package's documented names.
"""

from __future__ import annotations

import json
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trimesh
from PIL import Image

import triathlon_ros
from triathlon_ros import Answer, Box, Frame, Intrinsics, Pose, Question, Toolbox

DATA = Path(named) if (named := os.getenv('TRIATHLON_DATA')) and Path(named).is_dir() else None
WHOLE_PICTURE = ('scene', 'detect', 'tabletop')
# The int8 kernels of the two CPUs round differently.
TOLERANCES = {'score': 0.05, 'pixels': 3.0, 'millimetres': 2.0, 'degrees': 2.0}

# Blocks by two corners, in millimetres on the table. The step is the mesh, and has no symmetry.
STEP = [((-70, -40, 0), (70, 40, 30)), ((-70, -40, 30), (-20, 10, 80))]
CARTON = [((120, 20, 0), (180, 90, 110))]


class View(NamedTuple):
    title: str
    images: tuple[Path, Path | None, float]  # colour, depth, and depth's unit in metres
    intrinsics: Intrinsics
    questions: list[Question]


def prepare(folder: Path) -> None:
    """Writes the meshes and a picture, so that every machine reads the same bytes."""
    (meshes := folder / 'meshes').mkdir(parents=True)
    blocks = [trimesh.creation.box(bounds=corners) for corners in STEP]
    trimesh.util.concatenate(blocks).export(meshes / 'step.stl')
    for file in DATA.glob('ycb_video/models/obj_000008.*') if DATA else ():
        shutil.copyfile(file, meshes / file.name)
    color, depth = _rendered()
    Image.fromarray(color).save(folder / 'color.png')
    Image.fromarray(depth).save(folder / 'depth.png')


def _rendered() -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.mgrid[:480, :640]
    rays = np.dstack([(columns - 320) / 600, (rows - 240) / 600, np.ones_like(rows)])
    rotation = trimesh.transformations.euler_matrix(*np.radians([-140, 0, 35]))[:3, :3]
    rays, eye = rays @ rotation.T, -650 * rotation[:, 2]
    depth = -eye[2] / rays[..., 2]
    x, y, _ = (eye + depth[..., None] * rays).transpose(2, 0, 1)
    grain = 0.85 + 0.1 * np.sin(y / 4 + 2 * np.sin(x / 60))
    color = grain[..., None] * (200, 165, 120)
    for paint, blocks in (((60, 110, 190), STEP), ((200, 60, 50), CARTON)):
        for corners in blocks:
            near, far = np.sort((np.array(corners)[:, None, None] - eye) / rays, axis=0)
            entry = near.max(axis=2)
            hit = (entry < far.min(axis=2)) & (entry < depth)
            depth[hit] = entry[hit]
            color[hit] = np.outer(np.array([0.55, 0.75, 1])[near.argmax(axis=2)[hit]], paint)
    noise = np.random.default_rng(0).normal
    color, depth = color + noise(0, 2, color.shape), depth + noise(0, 1, depth.shape)
    return color.round().astype(np.uint8), depth.round().astype(np.uint16)


def _views(folder: Path, tasks: list[str]) -> Iterator[View]:
    box, search = Box(235, 150, 170, 150), Question('parts', kind='detect')
    yield View(
        'rendered',
        (folder / 'color.png', folder / 'depth.png', 1e-3),
        Intrinsics(600, 600, 320, 240),
        [search, *(Question(task, None if task in WHOLE_PICTURE else box) for task in tasks)],
    )
    if not DATA:
        return
    yield View(
        'NYUv2',
        (DATA / 'nyuv2/rgb/0001.jpg', DATA / 'nyuv2/depth/0001.png', 1e-3),
        Intrinsics(518.86, 519.47, 325.58, 253.74),
        [Question('scene'), Question('detect', box_task='object')],
    )
    yield View(
        'LineMOD',
        (DATA / 'lmo_frames/test/000002/rgb/000003.jpg', None, 0),
        Intrinsics(572.4, 573.6, 325.3, 242.0),
        [Question('pose', Box(346, 73, 65, 50))],
    )
    video, carton = DATA / 'ycb_video/test/000000', Box(186, 132, 138, 190)
    yield View(
        'YCB-Video',
        (video / 'rgb/000001.jpg', video / 'depth/000001.png', 1e-4),
        Intrinsics(1066.8, 1067.5, 313.0, 241.3),
        [search, Question('tabletop'), Question('object', carton), Question('imagenet', carton)],
    )


def ask(folder: Path, name: str) -> None:
    shipped = sorted(Path(triathlon_ros.__file__).parent.glob('**/shipped/*.safetensors'))
    if not shipped:
        sys.exit('the package has no folder of shipped tasks')
    toolbox, answers = Toolbox([folder / 'parts.safetensors', *shipped], 'cpu'), {}
    for view in _views(folder, [file.stem for file in shipped]):
        color, depth, unit = view.images
        metres = depth and np.asarray(Image.open(depth)) * unit
        frame = Frame(np.asarray(Image.open(color).convert('RGB')), metres, view.intrinsics)
        for question in view.questions:
            (answer,) = toolbox.answer(frame, [question])
            if isinstance(answer, Exception):
                raise answer
            answers[f'{view.title} {question.task}'] = _facts(answer)
    if not answers['rendered parts']['detections']:
        sys.exit(f'{name} did not find the mesh')
    (folder / f'{name}.json').write_text(json.dumps(answers, indent=1))
    versions = {each: sys.modules[each].__version__ for each in ('numpy', 'onnxruntime')}
    print(
        f'{name}: {platform.machine()}, {os.cpu_count()} cores online, '
        f'Python {platform.python_version()}',
        *(f'{module} {version}' for module, version in versions.items()),
        sep=', ',
    )


def _facts(answer: Answer) -> dict[str, Any]:
    """What a planner acts on. A key that is in TOLERANCES says how its value is compared."""
    detections = [
        {
            'label': each.label,
            'score': each.score,
            'box': {'pixels': [each.box.x, each.box.y, each.box.width, each.box.height]},
            'extent': each.extent and {'millimetres': _millimetres(each.extent.center)},
            'follow_up': _facts(each.follow_up) if isinstance(each.follow_up, Answer) else None,
        }
        # Not by score, since near-equal scores may swap.
        for each in sorted(
            answer.detections or (), key=lambda each: each.box.x + each.box.width / 2
        )
    ]
    return {
        'recognized': answer.recognized,
        'label': answer.label,
        'modality': answer.modality,
        'score': answer.hypotheses[0].score if answer.hypotheses else None,
        'pose': answer.pose and _pose_facts(answer.pose),
        'detections': detections,
    }


def _pose_facts(pose: Pose) -> dict[str, Any]:
    origin = None if pose.origin is None else _millimetres(pose.origin)
    return {'degrees': list(map(float, pose.orientation)), 'millimetres': origin}


def _millimetres(point: Any) -> list[float]:
    return [1000 * float(each) for each in point]


def gaps(expected: Any, given: Any, path: str = '') -> Iterator[tuple[str, str, float]]:
    """Each value's place, unit and distance. What must be equal, and isn't, is infinitely far."""
    unit = path.rpartition(' ')[2]
    if expected is None or given is None:
        pass
    elif unit == 'degrees':
        yield path, unit, np.degrees(2 * np.arccos(min(abs(np.dot(expected, given)), 1)))
        return
    elif unit in TOLERANCES:
        yield path, unit, np.abs(np.subtract(expected, given)).max()
        return
    elif isinstance(expected, dict):
        for key in expected:
            yield from gaps(expected[key], given[key], f'{path} {key}'.strip())
        return
    elif isinstance(expected, list):
        yield from gaps(len(expected), len(given), f'{path} count')
        if len(expected) == len(given):
            for index, pair in enumerate(zip(expected, given, strict=True)):
                yield from gaps(*pair, f'{path} {index}')
        return
    if expected != given:
        yield f'{path} is {given}, not {expected}', '', np.inf


def compare(folder: Path, name: str) -> None:
    expected, given = (json.loads((folder / f'{each}.json').read_text()) for each in ('x86', name))
    found = list(gaps(expected, given))
    differences = [
        f'{path} is off by {gap:.3g}' if unit else path
        for path, unit, gap in found
        if not gap <= TOLERANCES.get(unit, 0)
    ]
    if differences:
        sys.exit('\n  '.join([f'{name} differs from x86:', *differences]))
    print(f'{name} gives the same {len(expected)} answers as x86. The largest gaps:')
    for unit, limit in TOLERANCES.items():
        largest = max((gap for _, each, gap in found if each == unit), default=0)
        print(f'  {unit}: {largest:.3f} (allowed: {limit})')


if __name__ == '__main__':
    verbs: dict[str, Any] = {'prepare': prepare, 'ask': ask, 'compare': compare}
    verbs[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])

"""Write views of random scenes, with their truth. docs/simulation.md has the format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import default_rng

from simulation.materials import Material, random_material
from simulation.render import Tracer, View, pose_in, render, visible_share
from simulation.scenes import Camera, Scene, random_camera, random_gripper, random_scene
from simulation.shapes import Part, Shape

SPLITS = ('train', 'val', 'heldout')
GRIPPER_ID = 1000
# Millimetres in a step of the depth image.
DEPTH_SCALE = 0.1


def write_scene(
    folder: Path,
    split: str,
    number: int,
    views: int,
    photos: Sequence[np.ndarray] = (),
    scans: Sequence[Path] = (),
) -> None:
    """The split and the number are the seed. The last view's JSON file is written last."""
    rng = default_rng([SPLITS.index(split), number])
    scene = random_scene(rng, scans, is_held_out=split == 'heldout')
    shapes = dict.fromkeys(each.shape for each in scene.things)
    names = {shape: f'{shape.family}_{number:06}_{i}' for i, shape in enumerate(shapes)}
    tracers = {shape: Tracer(shape.mesh.vertices, shape.mesh.faces) for shape in shapes}
    if split != 'train':
        (folder / 'meshes').mkdir(exist_ok=True)
        for shape, name in names.items():
            shape.mesh.copy().apply_scale(1000).export(folder / 'meshes' / f'{name}.ply')

    materials: dict[Part, Material] = {}
    for index in range(views):
        camera = random_camera(scene, rng)
        bodies = dict.fromkeys(scene.fixed, 0) | {x: i for i, x in enumerate(scene.things, 1)}
        if rng.random() < 0.12:
            bodies[random_gripper(scene, camera, rng)] = GRIPPER_ID
        for part in dict.fromkeys(part for body in bodies for part in body.shape.parts):
            if part not in materials or rng.random() < 0.6:
                materials[part] = random_material(part, photos, rng)
        view = render(bodies, materials, camera, rng)

        stem = folder / f'{number:06}_{index}'
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(80, 97))]
        depth = np.rint(view.depth * (1000 / DEPTH_SCALE))
        depth[depth > np.iinfo(np.uint16).max] = 0
        for ending, image, options in (
            ('.jpg', view.color[..., ::-1], quality),
            ('_depth.png', depth.astype(np.uint16), []),
            ('_ids.png', view.ids, []),
        ):
            Path(f'{stem}{ending}').write_bytes(cv2.imencode(ending, image, options)[1].tobytes())
        stem.with_suffix('.tmp').write_text(json.dumps(_truth(scene, camera, view, names, tracers)))
        stem.with_suffix('.tmp').replace(stem.with_suffix('.json'))


def _truth(
    scene: Scene, camera: Camera, view: View, names: dict[Shape, str], tracers: dict[Shape, Tracer]
) -> dict[str, Any]:
    things = []
    for number, body in enumerate(scene.things, 1):
        mask = view.ids == number
        if not mask.any():
            continue
        rotation, translation = pose_in(camera, body)
        things.append(
            {
                'id': number,
                'shape': names[body.shape],
                'family': body.shape.family,
                'ycb': body.shape.family.startswith('ycb'),
                'R': rotation.ravel().tolist(),
                't': translation.tolist(),
                'extent': body.shape.extent.tolist(),
                'pixels': int(np.count_nonzero(mask)),
                'visible': round(visible_share(body, tracers[body.shape], camera, mask), 3),
                'box': cv2.boundingRect(mask.view(np.uint8)),
            }
        )
    return {
        'cam_K': camera.intrinsics.matrix().ravel().tolist(),
        'depth_scale': DEPTH_SCALE,
        'scene': scene.kind,
        'container': scene.container,
        'plane': None if scene.terrain else [*camera.rotation[:, 2], camera.position[2]],
        'gripper_id': GRIPPER_ID if (view.ids == GRIPPER_ID).any() else None,
        'things': things,
    }

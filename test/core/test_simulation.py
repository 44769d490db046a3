import json

import cv2
import numpy as np
import pytest
import trimesh
from numpy.random import default_rng

for library in ('mujoco', 'manifold3d', 'embreex'):
    pytest.importorskip(library, reason=f'the simulator needs {library}')

from simulation import scenes, shapes  # noqa: E402
from simulation.bop import write_bop  # noqa: E402
from simulation.dataset import write_scene  # noqa: E402
from simulation.physics import Body, settle  # noqa: E402
from simulation.render import Tracer, visible_share  # noqa: E402
from triathlon_ros.datasets import bop  # noqa: E402
from triathlon_ros.frames.frame import Intrinsics  # noqa: E402


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp('heldout')
    write_scene(folder, 'heldout', 0, views=1)
    return folder


@pytest.mark.parametrize('family', shapes.FAMILIES)
def test_a_shape_is_centred_and_of_its_size(family):
    shape = shapes.random_shape(family, default_rng(0), longest=0.1)
    assert shape.extent.max() == pytest.approx(0.1)
    assert shape.mesh.bounds.sum(axis=0) == pytest.approx(0, abs=1e-6)
    assert Body(shape).bounds() == pytest.approx(shape.mesh.bounds, abs=1e-4)
    assert shape.mesh.volume > 0


@pytest.mark.parametrize('kind', [kind for kind in scenes.KINDS if kind != 'empty'])
def test_things_rest_on_the_support_and_none_is_held_out(kind):
    scene = scenes.random_scene(default_rng(1), kind=kind)
    assert not {each.shape.family for each in scene.things} & set(shapes.HELD_OUT)
    assert min(each.bounds()[0, 2] for each in scene.things) > -0.003
    later = settle(scene.things, scene.fixed, scene.terrain)
    falls = [a.position[2] - b.position[2] for a, b in zip(scene.things, later, strict=True)]
    assert np.median(np.abs(falls)) < 0.002


def test_depth_and_ids_lie_on_the_meshes_at_their_poses(folder):
    truth = json.loads((folder / '000000_0.json').read_text())
    depth, ids = (cv2.imread(str(folder / f'000000_0_{x}.png'), -1) for x in ('depth', 'ids'))
    assert {x['id'] for x in truth['things']} == set(np.unique(ids)) - {0, truth['gripper_id']}
    assert truth['things']
    for thing in truth['things']:
        assert thing['family'] in shapes.HELD_OUT
        y, x = np.nonzero(ids == thing['id'])
        rays = np.linalg.solve(np.reshape(truth['cam_K'], (3, 3)), [x, y, np.ones_like(x)])
        points = (rays * depth[y, x] * truth['depth_scale'] / 1000).T[:: len(x) // 5 + 1]
        assert (points @ truth['plane'][:3] + truth['plane'][3]).min() > -0.003
        mesh = trimesh.load_mesh(folder / 'meshes' / f'{thing["shape"]}.ply')
        on_model = 1000 * (points - thing['t']) @ np.reshape(thing['R'], (3, 3))
        assert trimesh.proximity.closest_point_naive(mesh, on_model)[1].max() < 0.2
        assert mesh.extents == pytest.approx(1000 * np.array(thing['extent']), abs=0.01)


@pytest.mark.parametrize(
    ('x', 'hidden_columns', 'share'), [(0, 0, 1), (0, 320, 0.5), (-320 / 600, 0, 0.5)]
)
def test_other_things_and_the_border_hide_a_thing(x, hidden_columns, share):
    card = shapes.Shape.of('card', [(shapes.cuboid((0.2, 0.2, 0.001)), 'paper')])
    camera = scenes.Camera(Intrinsics(600, 600, 319.5, 239.5), np.zeros(3), np.eye(3))
    mask = np.ones((480, 640), bool)
    mask[:, :hidden_columns] = False
    alone, body = Tracer(card.mesh.vertices, card.mesh.faces), Body(card, np.array([x, 0, 1]))
    assert visible_share(body, alone, camera, mask) == pytest.approx(share, abs=0.02)


def test_a_scene_is_the_same_each_time(folder, tmp_path):
    write_scene(tmp_path, 'heldout', 0, views=1)
    for name in ('000000_0.jpg', '000000_0.json'):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def test_the_bop_reader_opens_the_copy(folder, tmp_path):
    write_bop([folder / '000000_0.json'], tmp_path / 'bop')
    things = json.loads((folder / '000000_0.json').read_text())['things']
    dataset = bop.read(tmp_path / 'bop', min_visible=0)
    assert [each.label for each in dataset.test] == [each['shape'] for each in things]
    assert set(dataset.meshes) == {each['shape'] for each in things}
    assert dataset.test[0].source.load().depth.max() > things[0]['t'][2] / 2

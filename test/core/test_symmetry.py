"""Only true symmetries are found, and a near one is settled by the frame or refused."""

import json
import math
from dataclasses import replace

import manifold3d
import numpy as np
import pytest
import trimesh
from trimesh import creation
from trimesh.boolean import difference, union
from trimesh.transformations import euler_matrix, rotation_matrix

pytest.importorskip('embreex')

from support.scenes import BLUE, RED, YELLOW, as_models, can, mug, on_table, printed
from triathlon_ros import Toolbox, Tracker
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.errors import BadData
from triathlon_ros.frames.transforms import angle_between, from_quaternion
from triathlon_ros.pose.sampling import surface_of
from triathlon_ros.pose.symmetry import symmetry_of
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task_file import read_task, write_task
from triathlon_ros.training.teach_meshes import taught_task

X, Y, Z = np.eye(3)
ASKEW = euler_matrix(0.4, 1.1, 2.0) + np.outer((300, -80, 50, 0), np.eye(4)[3])
UPRIGHT, OVER = np.eye(4), rotation_matrix(math.pi, X)


def box(sides, at=(0, 0, 0)):
    return creation.box(sides).apply_translation(at)


def rod(diameter, length, at=(0, 0, 0), along=Z, sections=48):
    ends = np.add(at, np.outer((-0.5, 0.5), along) * length)
    return creation.cylinder(diameter / 2, segment=ends, sections=sections)


def turned(*profile, sections=48):
    return creation.revolve([(0, 0), *profile, (0, profile[-1][1])], sections=sections)


def around(count, shape):
    turns = (rotation_matrix(2 * math.pi * step / count, Z) for step in range(count))
    return [shape.copy().apply_transform(turn) for turn in turns]


def without(shape, *holes):
    return difference([shape, union(holes) if holes[1:] else holes[0]])


def bottle(sections=48):
    return turned((33, 0), (33, 190), (29, 190), (29, 210), sections=sections)


def block():
    return union([box((150, 80, 40)), rod(12, 30, (45, 15, 20))])


def plate(hole=25):
    return without(box((200, 100, 12)), rod(hole, 30, (70, 0, 0)))


def tee(sections=48):
    outer, inner = (
        [rod(width, 120 + more, (0, 0, 0), X, sections), rod(width, 60, (0, 30 + more, 0), Y)]
        for width, more in ((40, 0), (32, 2))
    )
    return without(union(outer), *inner)


def square_tube():
    return without(box((150, 40, 40)), box((160, 34, 34)))


def round_tube(sections=48):
    return without(rod(40, 150, along=X, sections=sections), rod(34, 160, along=X))


def keyed_shaft():
    return without(rod(60, 100), box((24, 20, 40), (30, 0, 50)))


def scanned(shape):
    """In small triangles, rough and warped."""
    solid = manifold3d.Manifold(manifold3d.Mesh(np.float32(shape.vertices), np.uint32(shape.faces)))
    fine, rng = solid.refine_to_length(3).to_mesh(), np.random.default_rng(1)
    points = fine.vert_properties[:, :3]
    warp = 0.3 * np.sin(points @ rng.normal(0, 0.03, (3, 3)) + 1)
    return trimesh.Trimesh(points + warp + rng.normal(0, 0.1, points.shape), fine.tri_verts)


# With the turns besides the identity, and the free axes.
KNOWN = {
    'box': (lambda: box((100, 60, 30)), 3, 0),
    'cube': (lambda: box((60, 60, 60)), 23, 0),
    'near cube': (lambda: box((60, 60, 63)), 7, 0),
    'cone': (lambda: creation.cone(30, 80), 0, 1),
    'nut': (lambda: without(rod(40, 18, sections=6), rod(20, 30)), 11, 0),
    'can': (can, 1, 1),
    'ball': (lambda: creation.icosphere(3, 30), 0, 2),
    'bead': (lambda: without(creation.icosphere(3, 30), rod(8, 99)), 1, 1),
    'mug': (mug, 1, 0),
    'printed box': (lambda: printed(box((100, 60, 30)), RED, BLUE), 1, 0),
    'printed can': (lambda: can(RED, BLUE, YELLOW), 1, 0),
    'printed cone': (lambda: printed(creation.cone(30, 80), RED, BLUE, YELLOW), 0, 0),
    'coarse bottle': (lambda: bottle(16), 0, 1),
    'fine bottle': (lambda: bottle(200), 0, 1),
    'scanned bottle': (lambda: scanned(bottle()), 0, 1),
    'taper': (lambda: turned((33, 0), (31.5, 120), sections=96), 0, 1),
    'oval': (lambda: rod(60, 100, sections=128).apply_scale((1, 0.95, 1)), 3, 0),
    'scanned block': (lambda: scanned(block()), 0, 0),
    'small hole': (lambda: plate(4), 1, 0),
    'scanned plate': (lambda: scanned(plate()), 1, 0),
    'coarse tee': (lambda: tee(15), 1, 0),
    'coarse tube': (lambda: round_tube(17), 1, 1),
    'blind bore': (lambda: without(rod(40, 100), rod(10, 60, (0, 0, 50))), 0, 1),
    'flange': (lambda: without(rod(120, 10), *around(5, rod(8, 40, (45, 0, 0)))), 9, 0),
    'gear': (lambda: union([rod(80, 15), *around(17, box((10, 6, 15), (42, 0, 0)))]), 33, 0),
    'hidden void': (lambda: box((100, 60, 30)) + box((20, 10, 10), (20, 5, 0)), 3, 0),
    'speck': (lambda: box((100, 60, 30)) + box((1, 1, 1), (500, 500, 300)), 3, 0),
}
PARTS = {
    'bottle': (bottle(), 0, 1),
    'block': (block(), 0, 0),
    'plate': (plate(), 1, 0),
    'tee': (tee(), 1, 0),
    'square_tube': (square_tube(), 7, 0),
    'round_tube': (round_tube(), 1, 1),
    'shaft': (keyed_shaft(), 0, 0),
}


def counts(symmetry):
    return (len(symmetry.turns), len(symmetry.axes)) if symmetry else (0, 0)


@pytest.fixture(scope='module')
def task(tmp_path_factory, backbone):
    shapes = {label: shape for label, (shape, *_) in PARTS.items()}
    models = as_models(shapes, tmp_path_factory.mktemp('parts'))
    return replace(taught_task(models, backbone.id), name='parts')


def toolbox_of(task, **declared):
    toolbox, symmetries = Toolbox((), 'cpu'), task.info.symmetries | declared
    toolbox.load(replace(task, info=replace(task.info, symmetries=symmetries)))
    return toolbox


def lying(label, rest=UPRIGHT, spin=0.6):
    seen = on_table(PARTS[label][0].copy().apply_transform(rest), spin)
    return replace(seen, rotation=seen.rotation @ rest[:3, :3])


def error(task, label, answer, seen):
    symmetry = task.info.symmetries.get(label, Symmetry())
    return symmetry.error(from_quaternion(answer.pose.orientation), seen.rotation)


@pytest.mark.parametrize('name', KNOWN)
def test_symmetries_are_found_wherever_the_mesh_lies(name):
    shape, turns, axes = KNOWN[name]
    surface = surface_of(Mesh(shape().apply_transform(ASKEW), 0.001))
    found = symmetry_of(surface)
    assert counts(found) == (turns, axes)
    if found:
        np.testing.assert_allclose(found.still_point(surface.center), surface.center, atol=2e-3)


@pytest.mark.parametrize('label', ['bottle', 'block', 'plate', 'tee', 'square_tube', 'round_tube'])
def test_a_part_is_found_the_right_way_round(task, label):
    assert counts(task.info.symmetries.get(label)) == PARTS[label][1:]
    toolbox = toolbox_of(task)
    for rest, spin in (UPRIGHT, 0.3), (UPRIGHT if label == 'block' else OVER, 2.9):
        seen = lying(label, rest, spin)
        [found] = toolbox.detect_objects(seen.frame, 'parts', label=label).detections
        for answer in found.follow_up, toolbox.estimate_pose(seen.frame, seen.box, label=label):
            assert answer.recognized and error(task, label, answer, seen) < 0.1


def test_a_hidden_pin_is_refused_unless_it_is_declared_not_to_matter(task):
    seen, toolbox = lying('block', OVER), toolbox_of(task)
    assert 'two poses of block' in toolbox.estimate_pose(seen.frame, seen.box).refusal
    assert 'two poses of block' in toolbox.detect_objects(seen.frame, 'parts').refusal
    assert 'two poses of block' in Tracker(toolbox, 'parts').update(seen.frame).refusal
    toolbox = toolbox_of(task, block=Symmetry(turns=((0, 0, 1, 0),), translations=((0, 0, 0),)))
    assert toolbox.estimate_pose(seen.frame, seen.box).label == 'block'


@pytest.mark.parametrize(
    ('label', 'moves'),
    [
        ('plate', [(UPRIGHT, 0.3), (UPRIGHT, 0.3 + math.pi)]),
        ('block', [(UPRIGHT, 0.3), (UPRIGHT, 0.3 + math.pi), (OVER, 0.3)]),
        ('bottle', [(UPRIGHT, 0.3), (OVER, 0.3)]),
        ('shaft', [(UPRIGHT, 0.3), (UPRIGHT, 1.5), (OVER, 1.5)]),
    ],
)
def test_a_track_never_keeps_a_pose_that_was_turned_into_its_rival(task, label, moves):
    tracker = Tracker(toolbox_of(task), 'parts', label=label)
    scenes = [seen for move in moves for seen in [lying(label, *move)] * 3]
    for number, seen in enumerate(scenes, 1):
        found = tracker.update(replace(seen.frame, stamp=number * 10**8)).detections
        assert found or number > 3
        assert all(error(task, label, each.follow_up, seen) < 0.3 for each in found)


def test_a_tracked_part_that_is_turned_over_never_leaves_an_empty_table(task):
    tracker = Tracker(toolbox_of(task), 'parts', label='block')
    assert tracker.update(lying('block').frame).detections
    answer = tracker.update((turned := lying('block', OVER)).frame)
    assert answer.refusal or error(task, 'block', answer.detections[0].follow_up, turned) < 0.3


def test_what_release_0_5_found_is_mended_and_what_was_declared_is_kept(task, tmp_path):
    def as_found(label, turns, axes=()):
        center = task.surfaces[label].center
        shifts = [tuple((center - from_quaternion(turn) @ center).tolist()) for turn in turns]
        return Symmetry(turns, axes, tuple(shifts), (tuple(center.tolist()),) * len(axes))

    def reopened(symmetries):
        path = tmp_path / 'old.safetensors'
        write_task(replace(task, info=replace(task.info, symmetries=symmetries)), path)
        return Toolbox(path, 'cpu').tasks['old'].info.symmetries

    halves = (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0)
    old = {label: as_found(label, halves) for label in ('block', 'plate')}
    old['bottle'] = as_found('bottle', halves[:1], ((0, 0, 1),))
    old['round_tube'] = as_found('round_tube', halves[1:2], ((1, 0, 0),))
    mended = reopened(old)
    assert all(counts(mended.get(label)) == PARTS[label][1:] for label in old)
    declared = {'block': Symmetry(halves, (), ((0, 0, 0),) * 3), 'tee': Symmetry()}
    assert reopened(task.info.symmetries | declared) == task.info.symmetries | declared


@pytest.mark.parametrize(
    ('name', 'entry', 'expected'),
    [
        ('models_info.json', {'symmetries_discrete': []}, (0, 0)),
        ('models_info.json', {'diameter': 128, 'name': 'tin'}, (1, 1)),
        ('models_info.JSON', {'symmetries_continuous': [{'axis': [0, 0, 1]}]}, (0, 1)),
        ('Models_Info.json', {'Symmetries Continuous': []}, (0, 0)),
    ],
)
def test_a_declaration_replaces_what_would_be_found(cli, tmp_path, name, entry, expected):
    can().export(tmp_path / 'can.stl')
    (tmp_path / name).write_text(json.dumps({'can': entry}))
    out = tmp_path / 'can.safetensors'
    errors = cli('teach', tmp_path, '--kind', 'pose', '--out', out)[2]
    assert counts(read_task(out).info.symmetries['can']) == expected and name not in errors
    assert ('as declared' in errors) == ('diameter' not in entry)
    assert ('no symmetry' in errors) == (expected == (0, 0))


@pytest.mark.parametrize(
    ('entry', 'key'),
    [
        ({'symetries_discrete': []}, 'symetries_discrete'),
        ({'simmetries_continous': []}, 'simmetries_continous'),
        ({'symmetry': 'none'}, 'symmetry'),
        ({'symmetries_continuous': [{'axis': [0, 0, 1], 'ofset': [5, 0, 0]}]}, 'ofset'),
    ],
)
def test_a_misspelled_key_is_named(tmp_path, entry, key):
    can().export(tmp_path / 'can.stl')
    (tmp_path / 'models_info.json').write_text(json.dumps({'can': entry}))
    with pytest.raises(BadData, match=f"'can'.*{key}"):
        read_models(tmp_path)


def test_a_stray_speck_changes_no_real_pose(data, backbone, tmp_path):
    folder = data / 'linemod_rgbd'
    driller = trimesh.load(folder / 'models' / 'obj_000008.ply')
    (driller + box((1, 1, 1), (900, 0, 0))).export(tmp_path / 'driller.stl')
    task = replace(taught_task(read_models(tmp_path), backbone.id), name='specked')
    sample = next(each for each in read_dataset(folder, 'pose').test if each.label == 'driller')
    frame = sample.source.load()
    answer = toolbox_of(task).estimate_pose(frame, sample.box_in(frame))
    assert answer.recognized and not task.info.symmetries
    assert angle_between(from_quaternion(answer.pose.orientation), sample.rotation) < 0.1

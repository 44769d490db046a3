import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from trimesh import creation

from support.scenes import BLUE, CAMERA, LENS, RED, YELLOW, as_models, can, mug, on_table, printed
from support.tasks import make_task
from triathlon_ros import Box, Intrinsics, Toolbox
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.transforms import angle_between, from_quaternion
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.tasks.object_model import Symmetry, outline
from triathlon_ros.training.teach_meshes import taught_task, with_meshes

pytest.importorskip('embreex')

SHAPES = {
    'boat': tugboat().apply_translation((200, -50, 30)),
    'carton': printed(creation.box((120, 70, 50)), RED, BLUE, YELLOW, (230, 230, 230)),
    'red_can': can(RED),
    'blue_can': can(BLUE),
    'mug': mug(),
    'keyed': creation.box((150, 100, 30)) + creation.box(bounds=[(5, -15, -29), (35, 15, -15)]),
    'bolt': creation.cylinder(45, 90) + creation.box(bounds=[(38, -15, -45), (62, 15, -21)]),
}


@pytest.fixture(scope='module')
def meshes(tmp_path_factory):
    return as_models(SHAPES, tmp_path_factory.mktemp('meshes'))


@pytest.fixture(scope='module')
def task(meshes, backbone):
    return replace(taught_task(meshes, backbone.id), name='things')


def toolbox_of(task, **options):
    toolbox = Toolbox((), 'cpu', **options)
    toolbox.load(task)
    return toolbox


@pytest.fixture(scope='module')
def ask(task):
    toolbox = toolbox_of(task)
    return lambda seen, label='': toolbox.estimate_pose(seen.frame, seen.box, label=label)


@pytest.mark.parametrize('label', ['boat', 'carton'])
@pytest.mark.parametrize('spin', [0.6, 0.6 + math.pi, 2])
def test_the_pose_is_that_of_the_mesh_s_own_frame_within_its_stated_errors(ask, label, spin):
    seen = on_table(SHAPES[label], spin, (0.03, 0.1))
    answer = ask(seen)
    pose = answer.pose
    assert answer.label == label and seen.error(pose) < 0.003 and pose.fit > 0.8
    assert math.dist(pose.origin, seen.origin) < pose.position_error < 0.04
    turn = angle_between(from_quaternion(pose.orientation), seen.rotation)
    assert turn < pose.orientation_error < math.radians(15)


def test_a_useless_picture_is_refused_unless_the_mesh_has_no_colours(ask):
    def in_the_dark(label):
        seen = on_table(SHAPES[label])
        return ask(replace(seen, frame=replace(seen.frame, color=seen.frame.color // 12)), label)

    assert 'dark' in in_the_dark('carton').refusal
    assert in_the_dark('bolt').pose.origin


def test_the_outline_fills_the_box(task):
    seen = on_table(SHAPES['boat'])
    [polygon] = outline(task.surfaces['boat'], seen.rotation, seen.origin, LENS)
    assert cv2.boundingRect(polygon) == pytest.approx(tuple(vars(seen.box).values()), abs=3)


@pytest.mark.parametrize(
    'intrinsics',
    [
        Intrinsics(420, 420, 199.5, 149.5, (-0.35, 0.1, 0, 0, 0)),
        Intrinsics(420, 420, 199.5, 149.5, (0.05, 0, 0, 0), fisheye=True),
    ],
)
def test_a_lens_s_distortion_is_allowed_for(ask, intrinsics):
    seen = on_table(SHAPES['carton'], place=(0.05, 0.18), intrinsics=intrinsics)
    assert seen.error(ask(seen, 'carton').pose) < 0.003


def test_coarse_depth_and_a_loose_box_will_do(ask):
    seen = on_table(SHAPES['boat'])
    seen.frame = replace(seen.frame, depth=cv2.resize(seen.frame.depth, None, fx=0.5, fy=0.5))
    seen.box = seen.box.resized(1.4 * seen.box.width, 1.4 * seen.box.height)
    assert (answer := ask(seen, 'boat')).recognized and seen.error(answer.pose) < 0.004


def test_a_camera_on_its_side_answers_in_its_own_frame(task):
    seen, box = on_table(SHAPES['boat']), on_table(SHAPES['boat']).box
    color, depth = np.rot90(seen.frame.color).copy(), np.rot90(seen.frame.depth)
    frame = replace(
        seen.frame, color=color, depth=depth, intrinsics=Intrinsics(420, 420, 149.5, 199.5)
    )
    box = Box(box.y, 400 - box.x - box.width, box.height, box.width)
    pose = toolbox_of(task, camera_rotation=90).estimate_pose(frame, box).pose
    x, y, z = seen.origin
    assert pose.origin == pytest.approx((y, -x, z), abs=0.006)


def test_a_can_may_be_a_bare_mug_with_its_handle_hidden(ask):
    assert 'mug' in ask(on_table(SHAPES['blue_can'])).refusal


def test_like_cans_are_told_apart_and_a_plain_one_is_not_ambiguous(backbone, tmp_path):
    cans = as_models({label: SHAPES[label] for label in ('red_can', 'blue_can')}, tmp_path)
    toolbox = toolbox_of(replace(taught_task(cans, backbone.id), name='cans'))

    def ask(seen, label=''):
        return toolbox.estimate_pose(seen.frame, seen.box, label=label)

    seen = on_table(SHAPES['blue_can'])
    answer = ask(seen)
    assert answer.label == 'blue_can' and math.dist(answer.pose.origin, seen.origin) < 0.003
    assert abs(from_quaternion(answer.pose.orientation)[:, 2] @ CAMERA[:, 2]) > 0.998
    assert 'looks like blue_can' in ask(seen, 'red_can').refusal
    assert 'the look contradicts' in ask(on_table(can((40, 170, 60))), 'red_can').refusal


def test_a_handle_tells_the_spin_and_a_hidden_one_leaves_two_poses(ask):
    seen = on_table(SHAPES['mug'], math.pi / 2)
    handle = from_quaternion((answer := ask(seen, 'mug')).pose.orientation)[:, 0]
    assert answer.recognized and handle @ seen.rotation[:, 0] > 0.995
    answer = ask(on_table(SHAPES['bolt'], math.pi), 'bolt')
    assert 'two poses of bolt' in answer.refusal and answer.pose.position_error == math.inf


def test_noise_never_chooses_between_poses_that_look_the_same(ask):
    for spin in np.linspace(0, 6, 8):
        assert 'two poses of keyed' in ask(on_table(SHAPES['keyed'], spin), 'keyed').refusal


def test_a_declared_axis_need_not_pass_through_the_middle(task):
    seen = on_table(SHAPES['mug'], math.pi / 2)
    symmetries = {'mug': Symmetry(axes=((0, 0, 1),), offsets=((0, 0, 0),))}
    declared = toolbox_of(replace(task, info=replace(task.info, symmetries=symmetries)))
    pose = declared.estimate_pose(seen.frame, seen.box, label='mug').pose
    assert math.dist(pose.origin, seen.origin) < 0.003


@pytest.mark.parametrize(
    ('shape', 'label', 'cause'),
    [
        (creation.icosphere(3, 60), 'mug', 'the measured surface contradicts'),
        (tugboat().apply_scale(0.7), 'boat', 'contradicts'),
        (tugboat().apply_scale(0.19), 'boat', 'the size contradicts'),
        (creation.box((120, 70, 0.1)), 'carton', 'nothing in the box'),
        (creation.icosphere(3, 60), '', 'contradicts'),
    ],
)
def test_what_is_not_in_the_box_is_refused_with_the_cause(ask, shape, label, cause):
    answer = ask(on_table(shape), label)
    assert cause in answer.refusal and answer.hypotheses[0].score < 0.5


@pytest.mark.parametrize('label', ['carton', 'blue_can', 'mug'])
@pytest.mark.parametrize('scale', [1.12, 1.25, 1.4])
def test_a_mesh_that_is_smaller_than_the_thing_is_refused(ask, label, scale):
    assert 'contradicts' in ask(on_table(SHAPES[label].copy().apply_scale(scale)), label).refusal


def test_the_sizes_of_a_part_compete(tmp_path, backbone):
    sizes = {'small': can().apply_scale(0.9), 'medium': can(), 'large': can().apply_scale(1.1)}
    for label, shape in sizes.items():
        shape.export(tmp_path / f'{label}.stl')
    toolbox = toolbox_of(replace(taught_task(read_models(tmp_path), backbone.id), name='sizes'))
    seen = on_table(can())
    answer = toolbox.estimate_pose(seen.frame, seen.box)
    assert answer.recognized and answer.label == 'medium'
    for label in ('small', 'large'):
        assert (
            'looks like medium' in toolbox.estimate_pose(seen.frame, seen.box, label=label).refusal
        )


def test_a_thing_whose_middle_has_no_depth_is_refused(ask):
    seen = on_table(SHAPES['carton'])
    hole = seen.box.resized(0.42 * seen.box.width, 0.42 * seen.box.height)
    x, y, width, height = map(round, vars(hole).values())
    seen.frame.depth[y : y + height, x : x + width] = 0
    assert 'middle has depth' in ask(seen, 'carton').refusal


@pytest.mark.parametrize('shares', [(1, 0.04), (0.04, 1), (1, 0.25), (3, 0.8)])
def test_a_box_must_match_the_outline_in_both_directions(ask, shares):
    seen = on_table(SHAPES['blue_can'])
    seen.box = seen.box.resized(shares[0] * seen.box.width, shares[1] * seen.box.height)
    answer = ask(seen, 'blue_can')
    assert not answer.recognized and answer.hypotheses[0].score < 0.01


@pytest.mark.parametrize('box', [None, Box(0, 0, 1, 1), Box(0, 150, 400, 1), Box(390, 290, 10, 10)])
def test_an_odd_box_gives_no_wrong_pose(ask, box):
    seen = replace(on_table(SHAPES['boat']), box=box)
    assert not (answer := ask(seen)).recognized or seen.error(answer.pose) < 0.005


def test_without_depth_a_taught_task_refuses_and_a_trained_one_gives_its_rotation(
    ask, meshes, backbone
):
    seen = on_table(SHAPES['boat'])
    blind = replace(seen, frame=replace(seen.frame, depth=None))
    with pytest.raises(MissingDepth, match='has no depth'):
        ask(blind)

    network = make_task(backbone, 'pose', labels=('boat', 'b'))
    network.heads['rgb'].bias[0] = 20
    trained = toolbox_of(with_meshes(network, meshes))
    answer = trained.estimate_pose(blind.frame, blind.box)
    assert answer.recognized and answer.pose.origin is None and 'no depth' in answer.position_fault
    # Its network is untrained, so the rotation that it offers is wrong.
    assert seen.error(trained.estimate_pose(seen.frame, seen.box).pose) < 0.003
    ball = on_table(creation.icosphere(3, 70))
    assert 'contradicts boat' in trained.estimate_pose(ball.frame, ball.box).refusal


def test_real_frames(data, backbone):
    folder = data / 'linemod_rgbd'
    toolbox = toolbox_of(
        replace(taught_task(read_models(folder / 'models'), backbone.id), name='real')
    )
    for sample in read_dataset(folder, 'pose').test[::2]:
        frame = sample.source.load()
        answer = toolbox.estimate_pose(frame, sample.box_in(frame))
        assert answer.label == sample.label
        assert math.dist(answer.pose.origin, sample.translation) < 0.012
        assert angle_between(from_quaternion(answer.pose.orientation), sample.rotation) < 0.1

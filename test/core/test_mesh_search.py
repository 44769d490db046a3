import json
import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from trimesh import creation

from support.scenes import (
    BLUE,
    CAMERA,
    LENS,
    RED,
    TABLE,
    YELLOW,
    as_models,
    can,
    on_table,
    printed,
    together,
)
from support.tasks import make_task
from tools.demo.shots import motorcycle_shot
from triathlon_ros import Box, Frame, Intrinsics, Question, Toolbox, Tracker
from triathlon_ros.cli import main
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.errors import BadInput, MissingDepth, MissingIntrinsics
from triathlon_ros.frames.transforms import from_quaternion
from triathlon_ros.pose import kernels, proposals, refinement, verification
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.teach_meshes import taught_task, with_meshes

pytest.importorskip('embreex')

SHAPES = {
    'boat': tugboat().apply_translation((200, -50, 30)),
    'carton': printed(creation.box((120, 70, 50)), RED, BLUE, YELLOW, (230, 230, 230)),
    'red_can': can(RED),
    'blue_can': can(BLUE),
    'keyed': creation.box((150, 100, 30)) + creation.box(bounds=[(5, -15, -29), (35, 15, -15)]),
}
BLOCK = creation.box((150, 100, 60))
UP = CAMERA[:, 2]


@pytest.fixture(scope='module')
def meshes(tmp_path_factory):
    return as_models(SHAPES, tmp_path_factory.mktemp('meshes'))


@pytest.fixture(scope='module')
def toolbox(meshes, backbone):
    toolbox = Toolbox((), 'cpu')
    toolbox.load(replace(taught_task(meshes, backbone.id), name='things'))
    toolbox.load(replace(make_task(backbone, 'pose', labels=('boat', 'b')), name='untaught'))
    return toolbox


@pytest.fixture(scope='module')
def blocks(tmp_path_factory, backbone):
    BLOCK.export((folder := tmp_path_factory.mktemp('blocks')) / 'block.stl')
    toolbox = Toolbox((), 'cpu')
    toolbox.load(replace(taught_task(read_models(folder), backbone.id), name='things'))
    return toolbox


@pytest.fixture(scope='module')
def crowd():
    """Two cans that touch, a third of another colour behind a carton, and a stranger."""
    things = [
        ('red_can', on_table(SHAPES['red_can'], place=(0, -0.17))),
        ('red_can', on_table(SHAPES['red_can'], place=(0, -0.104))),
        ('carton', on_table(SHAPES['carton'], 1.2, (0.05, 0.03))),
        ('blue_can', on_table(SHAPES['blue_can'], place=(-0.04, 0.03))),
    ]
    ball = on_table(creation.icosphere(3, 45), place=(0, 0.17))
    return together(ball, *(seen for _, seen in things)), things


def find(toolbox, frame, **wishes):
    answer = toolbox.detect_objects(frame, 'things', **wishes)
    assert answer.recognized, answer.refusal
    return answer.detections


def test_each_thing_is_found_once_under_its_own_label(toolbox, crowd):
    frame, things = crowd
    found = find(toolbox, frame)
    assert len(found) == len(things)
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    for label, seen in things:
        (own,) = (e for e in found if math.dist(e.follow_up.pose.origin, seen.origin) < 0.004)
        assert own.label == own.follow_up.label == label and own.box.overlap(seen.box) > 0.85
        # On its own surface, even where another hides the middle of its box.
        assert 0.01 < math.dist(own.position, seen.origin) < 0.06


def test_a_label_narrows_the_search_and_an_absent_mesh_is_not_found(toolbox, crowd):
    assert [each.label for each in find(toolbox, crowd[0], label='red_can')] == ['red_can'] * 2
    assert find(toolbox, crowd[0], label='boat') == ()
    assert find(toolbox, on_table(SHAPES['blue_can']).frame, label='red_can') == ()


@pytest.mark.parametrize('sides', [(188, 100, 60), (150, 100, 78), (150, 100, 40)])
def test_a_part_that_differs_in_one_side_is_another(blocks, sides):
    for shape, count in (BLOCK, 1), (creation.box(sides), 0):
        seen = on_table(shape)
        assert len(blocks.detect_objects(seen.frame, 'things').detections) == count
        assert blocks.estimate_pose(seen.frame, seen.box, 'things').recognized == count


def test_blocks_in_a_row_are_told_from_a_long_one_by_their_gap(blocks):
    row = (on_table(BLOCK, 0, (0, y)) for y in (-0.053, 0.053))
    assert len(find(blocks, together(*row))) == 2


def test_a_far_fender_is_no_boat():
    """It is as red and as round as the hull, and depth is coarse at 2.2 m."""
    frame, toolbox = motorcycle_shot().frame, Toolbox('tugboat', 'cpu')
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(1, 0.0005, frame.depth.shape)
        noisy = replace(frame, depth=frame.depth * noise)
        assert toolbox.detect_objects(noisy, 'tugboat').detections == ()


def test_there_may_be_more_of_a_kind_than_one_round_has_leads(toolbox):
    places = [(x, y) for x in (-0.14, 0.06) for y in (-0.15, -0.05, 0.05, 0.15)]
    frame = together(*(on_table(SHAPES['red_can'], place=place) for place in places))
    assert len(find(toolbox, frame, label='red_can')) == len(places)


def test_a_detection_has_the_extent_support_and_outline_of_its_pose(toolbox):
    seen = on_table(SHAPES['carton'])
    answer = toolbox.detect_objects(seen.frame, 'things', outlines=True)
    (found,) = answer.detections
    assert seen.error(found.follow_up.pose) < 0.003
    assert found.follow_up.pose.mesh_size == pytest.approx((0.12, 0.07, 0.05), abs=0.001)
    assert found.extent.size == pytest.approx((0.12, 0.07, 0.05), abs=0.004)
    assert math.dist(found.extent.center, seen.origin) < 0.003
    axes = from_quaternion(found.extent.orientation)
    assert axes[:, 2] @ UP > 0.999 and abs(axes[:, 0] @ seen.rotation[:, 0]) > 0.999
    assert found.support == answer.support and np.dot(found.support.normal, UP) > 0.999
    assert abs((found.support.point - TABLE) @ UP) < 0.002
    assert Box(*cv2.boundingRect(np.array(found.outline))).overlap(seen.box) > 0.9
    assert find(toolbox, seen.frame)[0].outline == ()


def test_a_thing_may_be_stacked_or_held(toolbox):
    crate = on_table(creation.box((260, 260, 60)), 0)
    seen = on_table(SHAPES['carton'], lift=0.06)
    (found,) = find(toolbox, together(crate, seen), label='carton')
    assert seen.error(found.follow_up.pose) < 0.003
    assert (found.support.point - TABLE) @ UP == pytest.approx(0.06, abs=0.003)

    # Before a far wall, its own top is the only level plane.
    seen, bare = on_table(SHAPES['carton'], lift=0.2), on_table(can(), place=(0, 9)).frame.depth
    is_carton = seen.frame.depth < bare - 0.05
    depth = np.where(is_carton, seen.frame.depth, 3)
    (found,) = find(toolbox, replace(seen.frame, depth=depth), label='carton')
    assert seen.error(found.follow_up.pose) < 0.003 and found.support is None


def test_a_lens_s_distortion_is_allowed_for(toolbox):
    intrinsics = Intrinsics(420, 420, 199.5, 149.5, (-0.35, 0.1, 0, 0, 0))
    seen = on_table(SHAPES['carton'], place=(0.05, 0.18), intrinsics=intrinsics)
    (found,) = find(toolbox, seen.frame, label='carton')
    assert seen.error(found.follow_up.pose) < 0.003 and found.box.overlap(seen.box) > 0.9


def test_an_empty_answer_is_only_ok_if_nothing_is_there(toolbox, crowd):
    answer = toolbox.detect_objects(on_table(SHAPES['keyed']).frame, 'things', label='keyed')
    assert answer.detections == () and 'two poses of keyed' in answer.refusal
    frame = together(on_table(SHAPES['keyed']), on_table(SHAPES['red_can'], place=(0, 0.17)))
    answer = toolbox.detect_objects(frame, 'things')
    assert len(answer.detections) == 1 and 'keyed seems to be in the box' in answer.position_fault
    assert Tracker(toolbox, 'things').update(frame).position_fault == answer.position_fault
    dark = replace(crowd[0], color=crowd[0].color // 12)
    assert 'dark' in toolbox.detect_objects(dark, 'things').refusal
    assert find(toolbox, on_table(can(), place=(0, 9)).frame) == ()


def test_a_frame_that_could_hide_the_thing_is_no_bare_table(blocks, tmp_path, backbone):
    seen, bare = on_table(BLOCK), on_table(BLOCK, place=(9, 9)).frame.depth
    holed = replace(seen.frame, depth=np.where(seen.frame.depth < bare, 0, bare))
    assert 'too little depth' in blocks.detect_objects(holed, 'things').refusal
    BLOCK.copy().apply_scale(0.1).export(tmp_path / 'centimetres.stl')
    toolbox = Toolbox((), 'cpu')
    toolbox.load(replace(taught_task(read_models(tmp_path), backbone.id), name='things'))
    assert 'another unit' in toolbox.detect_objects(seen.frame, 'things').refusal


def test_noisy_depth_gives_the_pose_with_larger_errors(blocks):
    seen = on_table(BLOCK)
    noise = np.random.default_rng(1).normal(0, 0.003, seen.frame.depth.shape)
    frames = seen.frame, replace(seen.frame, depth=seen.frame.depth + noise)
    clean, noisy = (find(blocks, frame)[0].follow_up.pose for frame in frames)
    assert math.dist(noisy.origin, seen.origin) < clean.position_error < noisy.position_error


def test_a_stock_cad_colour_and_a_grey_camera_cost_nothing(toolbox, tmp_path, backbone):
    seen = on_table(SHAPES['boat'])
    grey = replace(seen.frame, color=cv2.cvtColor(seen.frame.color, cv2.COLOR_RGB2GRAY))
    assert seen.error(find(toolbox, grey, label='boat')[0].follow_up.pose) < 0.003
    stock = Toolbox((), 'cpu')
    meshes = as_models({'can': can((157, 207, 237))}, tmp_path)
    stock.load(replace(taught_task(meshes, backbone.id), name='things'))
    assert len(find(stock, on_table(can(RED)).frame)) == 1


def test_no_request_waits_for_the_compiler(toolbox, crowd):
    def versions():
        modules = kernels, proposals, refinement, verification
        return [len(getattr(each, 'signatures', ())) for m in modules for each in vars(m).values()]

    before = versions()
    find(toolbox, crowd[0], masks=True)
    toolbox.estimate_pose(crowd[0], crowd[1][2][1].box, 'things')
    assert sum(before) and versions() == before


@pytest.mark.parametrize('size', [(1, 1), (7, 5), (40, 30), (400, 3)])
def test_a_tiny_frame_finds_nothing(toolbox, size):
    color = np.random.default_rng(0).integers(255, size=(*size[::-1], 3), dtype=np.uint8)
    intrinsics = Intrinsics(size[0], size[0], size[0] / 2, size[1] / 2, cropped=True)
    frame = Frame(color, np.linspace(0.6, 0.7, color[..., 0].size).reshape(size[::-1]), intrinsics)
    assert toolbox.detect_objects(frame, 'things', label='keyed').detections == ()


def test_a_pose_without_a_box_is_that_of_the_best_instance(toolbox, crowd):
    frame, things = crowd
    answer = toolbox.estimate_pose(frame, task='things', label='carton')
    assert answer.label == 'carton' and things[2][1].error(answer.pose) < 0.003
    answer = toolbox.estimate_pose(frame, task='things', label='boat')
    assert answer.refusal == 'no boat was found in the frame'

    seen = on_table(SHAPES['boat'])
    x, y, width, height = vars(seen.box).values()
    inside = np.s_[y : y + height, x : x + width]
    intrinsics = replace(LENS, cx=LENS.cx - x, cy=LENS.cy - y, cropped=True)
    crop = Frame(seen.frame.color[inside], seen.frame.depth[inside], intrinsics)
    assert seen.error(toolbox.estimate_pose(crop, task='things').pose) < 0.003


def test_a_trained_task_finds_the_labels_that_it_has_meshes_of(toolbox, meshes):
    toolbox.load(replace(with_meshes(toolbox.tasks['untaught'], meshes), name='trained'))
    seen = on_table(SHAPES['boat'], place=(0, 0.1))
    (answer,) = toolbox.answer(seen.frame, [Question('trained', kind='detect')])
    assert [seen.error(each.follow_up.pose) < 0.003 for each in answer.detections] == [True]
    assert seen.error(toolbox.estimate_pose(seen.frame, task='trained').pose) < 0.003
    with pytest.raises(BadInput, match='no mesh of b'):
        toolbox.detect_objects(seen.frame, 'trained', label='b')


def test_what_a_search_lacks_is_named(toolbox, crowd):
    frame = crowd[0]
    with pytest.raises(MissingDepth, match='has no depth'):
        find(toolbox, replace(frame, depth=None))
    with pytest.raises(MissingIntrinsics):
        find(toolbox, replace(frame, intrinsics=None))
    with pytest.raises(BadInput, match='no meshes to find'):
        toolbox.detect_objects(frame, 'untaught')
    with pytest.raises(BadInput, match='no box_task'):
        find(toolbox, frame, box_task='things')
    with pytest.raises(BadInput, match='the nearest are carton'):
        find(toolbox, frame, label='cartons')


def test_eval_counts_found_missed_wrong_and_absent_meshes(toolbox, crowd, tmp_path, capsys):
    frame, things = crowd
    scene, labels = tmp_path / 'test/000001', ['red_can', 'carton']
    for name, image in (
        ('rgb', frame.color[..., ::-1]),
        ('depth', (1e4 * frame.depth).astype('u2')),
    ):
        (scene / name).mkdir(parents=True)
        cv2.imwrite(str(scene / name / '000000.png'), image)
    # One can is hardly visible, the carton is said to be elsewhere, and the blue can is unlisted.
    truths = [
        {
            'obj_id': labels.index(label) + 1,
            'cam_R_m2c': seen.rotation.ravel().tolist(),
            'cam_t_m2c': (1000 * seen.origin + 50 * (label == 'carton')).tolist(),
        }
        for label, seen in things[:3]
    ]
    shown = [{'bbox_obj': [9 * n, 9, 9, 9], 'visib_fract': s} for n, s in enumerate((1, 0.1, 1))]
    camera = {'cam_K': LENS.matrix().ravel().tolist(), 'depth_scale': 0.1}
    for name, content in (('gt', truths), ('gt_info', shown), ('camera', camera)):
        (scene / f'scene_{name}.json').write_text(json.dumps({0: content}))
    (tmp_path / 'labels.json').write_text(json.dumps(dict(enumerate(labels, 1))))
    write_task(toolbox.tasks['things'], task := tmp_path / 'things.safetensors')

    def measured(*options):
        main(['eval', str(task), str(tmp_path), '--no-box', '--json', *options])
        return json.loads(capsys.readouterr().out)

    facts = measured()
    assert facts['add_recall_by_label'] == {'red_can': 100, 'carton': 0}
    assert (facts['samples'], facts['ok_poses'], facts['ok_poses_wrong']) == (2, 2, 50)
    assert facts['found_but_not_listed'] == {'blue_can': 1}
    assert measured('--label', 'absent')['by_wanted_label'] == {
        'blue_can': 100,
        'boat': 0,
        'keyed': 0,
    }


def test_a_mask_is_the_part_of_a_mesh_that_shows(toolbox, crowd):
    frame, things = crowd
    (found,), (_, own) = find(toolbox, frame, label='blue_can', masks=True), things[3]
    alone = on_table(BLOCK, place=(9, 9)).frame.depth
    shown = ((frame.depth == own.frame.depth) & (frame.depth < alone))[found.box.slices]
    assert (found.mask & shown).sum() / (found.mask | shown).sum() > 0.8


@pytest.mark.parametrize('tracks', [False, True])
def test_a_search_keeps_to_the_roi_and_off_the_ignore_mask(toolbox, crowd, tracks):
    frame, things = crowd

    def answer(frame, **wishes):
        if tracks:
            return Tracker(toolbox, 'things', **wishes).update(frame)
        return toolbox.detect_objects(frame, 'things', **wishes)

    inside = answer(frame, label='red_can', roi=things[0][1].box)
    assert [each.box.overlap(things[0][1].box) > 0.85 for each in inside.detections] == [True]
    assert inside.left_out == 'left out: 1 thing outside the roi'
    # The carton stands in for an arm. It hides a part of the blue can, and its box's middle.
    masked = replace(frame, ignore=frame.depth == things[2][1].frame.depth)
    masked.ignore[frame.depth == on_table(BLOCK, place=(9, 9)).frame.depth] = False
    kept = answer(masked).detections
    assert sorted(each.label for each in kept) == ['blue_can', 'red_can', 'red_can']
    assert all(each.mask is None for each in kept)


def test_a_tracker_still_sees_what_leaves_the_roi(toolbox):
    near, far = (on_table(SHAPES['red_can'], place=(0, y)) for y in (0, 0.02))
    x = (near.box.center[0] + far.box.center[0]) / 2
    roi = Box(0, 0, x, 300) if near.box.x < far.box.x else Box(x, 0, 400 - x, 300)
    tracker = Tracker(toolbox, 'things', label='red_can', roi=roi)
    (found,) = tracker.update(near.frame).detections
    answer = tracker.update(far.frame)
    assert not answer.detections and 'outside the roi' in answer.left_out
    assert tracker.sees(found.id) and tracker.update(near.frame).detections[0].id == found.id

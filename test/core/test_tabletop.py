"""Supports, the things on them, and how a network's boxes are joined with those."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from support.datasets import write_bop
from support.rooms import FLOOR, TABLE, WALL, Block, view_of
from support.tasks import make_detector
from triathlon_ros import Box, Frame, Intrinsics, Toolbox
from triathlon_ros.detection.detector import placed_boxes
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.transforms import from_quaternion
from triathlon_ros.geometry.extents import things_in
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.inference.predictor import Query
from triathlon_ros.tabletop.predictor import placed_things
from triathlon_ros.tasks.answer import Detection
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task_file import read_task, write_task

ROOM = [FLOOR, WALL, TABLE]
CARTON = Block((-0.13, 0.85, 0.7), (0.12, 0.06, 0.2), turn=0.5)
TIN = Block((0.14, 0.8, 0.7), (0.09, 0.06, 0.05), (40, 60, 200), turn=-0.9)


@pytest.fixture(scope='module')
def toolbox():
    return Toolbox(['tabletop', 'imagenet'], 'cpu')


@pytest.fixture
def placed(toolbox):
    """The answer if a network had given these blocks' boxes."""

    def answer(view, blocks=(), turns=0, place=placed_things):
        seen = Observation(view.frame, turns)
        query = Query(
            toolbox.tasks['tabletop'], 'rgb', seen, view.frame.whole, 0.5, None, outlines=True
        )
        return place(query, [Detection('thing', 0.9, view.boxes[each], None) for each in blocks])

    return answer


def detection_of(block, answer, view):
    (found,) = [each for each in answer.detections if each.box.overlap(view.boxes[block]) > 0.6]
    return found


def assert_measured(block, answer, view, spare=0.025):
    found = detection_of(block, answer, view)
    surplus = np.subtract(found.extent.size, block.size)
    assert surplus.min() > -0.003 and surplus.max() < spare
    assert view.in_room(found.extent.center) == pytest.approx(block.center, abs=spare / 2)
    axes = view.rotation.T @ from_quaternion(found.extent.orientation)
    assert axes[2, 2] > 0.999
    assert abs(axes[:2, 0] @ (np.cos(block.turn), np.sin(block.turn))) > 0.98
    assert view.in_room(found.support.point)[2] == pytest.approx(block.foot[2], abs=0.004)
    assert np.linalg.norm(view.in_room(found.position) - block.center) < max(block.size) * 0.6


@pytest.mark.parametrize(
    'camera',
    [
        {},
        {'roll': 35},
        {'pitch': 12, 'eye': (0, 0.1, 0.95)},
        {'pitch': 90, 'eye': (0, 0.85, 1.5)},
        {'pitch': 65, 'eye': (0, 0.5, 1.45), 'roll': 100},
        {'size': (848, 480), 'distortion': (-0.2, 0.05, 0, 0, 0)},
    ],
    ids=str,
)
def test_depth_alone_finds_and_measures_things_from_any_camera(placed, camera):
    view = view_of([*ROOM, CARTON, TIN], **camera)
    answer = placed(view)
    assert len(answer.detections) == 2 and not answer.position_fault
    for block in (CARTON, TIN):
        assert_measured(block, answer, view)
    assert answer.support.normal == pytest.approx(view.rotation[:, 2], abs=0.01)


def test_a_camera_on_its_side_tells_the_table_from_the_wall(placed):
    view = view_of([*ROOM, CARTON], (0, 0, 0.95), pitch=10, roll=-90)
    assert_measured(CARTON, placed(view, [CARTON], turns=1), view)


def test_each_thing_has_its_own_shelf_or_floor(placed):
    shelves = [Block((0, 1.25, z - 0.02), (1, 0.4, 0.02), TABLE.color) for z in (0.35, 0.7)]
    things = [
        replace(TIN, foot=(x, y, z), size=(0.12, 0.08, 0.1))
        for x, y, z in [(-0.2, 1.2, 0.7), (0.2, 1.25, 0.7), (0.1, 1.13, 0.35), (-0.3, 0.95, 0)]
    ]
    view = view_of([FLOOR, WALL, *shelves, *things], (0, 0, 1.1), pitch=33, size=(400, 400))
    answer = placed(view, things)
    assert len(answer.detections) == 4
    for block in things:
        assert_measured(block, answer, view, spare=0.04)
    assert view.in_room(answer.support.point)[2] == pytest.approx(0.7, abs=0.005)


def test_the_top_of_a_large_box_is_no_support(placed):
    crate = Block((0, 0.8, 0.7), (0.4, 0.3, 0.12))
    view = view_of([*ROOM, crate])
    assert_measured(crate, placed(view, [crate]), view)


def test_boxes_split_things_that_touch(placed):
    pair = [
        Block((-0.05, 0.8, 0.7), (0.1, 0.06, 0.15)),
        Block((0.06, 0.8, 0.7), (0.12, 0.06, 0.09), TIN.color),
    ]
    view = view_of([*ROOM, *pair], (0.1, 0.2, 1.25))
    assert len(Layout(view.frame, view.frame.intrinsics).segments) == 1
    answer = placed(view, pair)
    assert len(answer.detections) == 2
    for block in pair:
        found = detection_of(block, answer, view)
        assert found.extent.size[:2] == pytest.approx(block.size[:2], abs=0.03)


def test_flat_things_and_those_without_depth_are_measured_by_their_outlines(placed):
    card = Block((0.15, 0.75, 0.7), (0.14, 0.05, 0.001), TIN.color, turn=0.6)
    black = Block((-0.1, 0.8, 0.7), (0.075, 0.07, 0.14), (15, 15, 15), has_depth=False)
    view = view_of([*ROOM, card, black])
    answer = placed(view, [card, black])
    assert_measured(card, answer, view)
    found = detection_of(black, answer, view)
    assert found.extent.size == pytest.approx(black.size, abs=0.04)
    assert view.in_room(found.extent.center) == pytest.approx(black.center, abs=0.025)


def test_an_outline_follows_the_thing_and_not_its_box(placed):
    rod = Block((0, 0.75, 0.7), (0.25, 0.03, 0.03), turn=0.8)
    view = view_of([*ROOM, rod], size=(640, 480))
    drawn = np.zeros((480, 640), np.uint8)
    cv2.fillPoly(drawn, [np.array(placed(view, [rod]).detections[0].outline)], 1)
    true = view.frame.color[..., 0] > 3 * view.frame.color[..., 1].astype(int)
    assert (drawn & true).sum() / (drawn | true).sum() > 0.85


def test_pictures_furniture_and_the_far_room_are_dropped(placed):
    picture = Block((0.2, 1.45, 0.95), (0.3, 0.004, 0.2))
    view = view_of([*ROOM, picture, CARTON], (0, 0, 1.1), pitch=15)
    answer = placed(view, [picture, CARTON, TABLE])
    assert [each.box for each in answer.detections] == [view.boxes[CARTON]]

    cupboard, far = Block((-0.6, 2, 0), (0.9, 0.5, 0.65)), Block((0.8, 4.2, 0), (0.3, 0.3, 0.3))
    view = view_of([FLOOR, cupboard, far], (0, 0, 1.1), pitch=20)
    assert placed(view, [cupboard, far]).detections == ()


def test_without_a_surface_it_says_so_and_keeps_what_stands_out(placed):
    held, picture = replace(CARTON, foot=(0, 0, 1.2)), Block((0.7, 1.45, 1.2), (0.3, 0.004, 0.2))
    view = view_of([WALL, held, picture], (0, -0.8, 1.4), pitch=0)
    answer = placed(view, [held, picture])
    assert answer.recognized and answer.support is None
    assert answer.position_fault == 'no table, shelf or floor is in view'
    (found,) = answer.detections
    assert found.support is None
    assert view.in_room(found.extent.center) == pytest.approx(held.center, abs=0.03)


def test_another_detector_gets_extents_for_small_things_and_a_reason_for_the_rest(placed):
    view = view_of([*ROOM, CARTON], (0, 0, 1.25))
    answer = placed(view, [CARTON, FLOOR], place=placed_boxes)
    assert_measured(CARTON, answer, view)
    assert answer.detections[0].outline and answer.detections[1].extent is None
    assert 'for 1 of 2 boxes, only a thing of up to' in answer.position_fault


@pytest.mark.parametrize('size', [(1, 1), (3, 2), (9, 7), (40, 30), (2000, 3), (160, 120)])
def test_any_depth_and_any_box_give_finite_answers(size):
    rng, intrinsics = (
        np.random.default_rng(0),
        Intrinsics(max(size), max(size), size[0] / 2, size[1] / 2),
    )
    color = rng.integers(0, 256, (*size[::-1], 3), np.uint8)
    noise = rng.random(size[::-1])
    for depth in (
        0 * noise,
        0 * noise + 1,
        3 * noise,
        (noise > 0.5) * 0.8,
        1 - 0.1 * (noise > 0.9),
    ):
        layout = Layout(Frame(color, depth, intrinsics), intrinsics)
        boxes = [Box(0, 0, *size), Box(0, 0, 1, 1), *(each.box for each in layout.segments)]
        for thing in things_in(layout, boxes):
            assert len(thing.outline) >= 3 and thing.frame_mask().shape == size[::-1]
            if thing.extent:
                assert np.isfinite([thing.extent.center, thing.extent.size, thing.position]).all()


def test_the_shipped_task_finds_and_names_things_and_a_bare_table_is_empty(toolbox):
    view = view_of([*ROOM, CARTON, TIN], size=(640, 480))
    answer = toolbox.detect_objects(view.frame, 'tabletop', box_task='imagenet')
    assert len(answer.detections) == 2
    for block in (CARTON, TIN):
        assert_measured(block, answer, view)
    assert all(each.follow_up.hypotheses and not each.outline for each in answer.detections)
    more = toolbox.detect_objects(view.frame, 'tabletop', min_score=0.01).detections
    assert [replace(each, follow_up=None) for each in answer.detections] == list(more[:2])

    bare = toolbox.detect_objects(view_of(ROOM, size=(640, 480)).frame, 'tabletop')
    assert bare.recognized and bare.detections == () and bare.support and not bare.position_fault


@pytest.mark.parametrize('lacking', ['depth', 'intrinsics'])
def test_without_depth_or_intrinsics_it_says_why_there_are_no_extents(toolbox, lacking):
    frame = replace(view_of([*ROOM, CARTON, TIN], size=(640, 480)).frame, **{lacking: None})
    answer = toolbox.detect_objects(frame, 'tabletop')
    assert answer.recognized and answer.position_fault == f'the frame has no {lacking}'
    assert not any(each.extent or each.position for each in answer.detections)


def test_only_a_task_with_one_label_is_on_supports_and_older_releases_refuse_it(backbone, tmp_path):
    task, path = make_detector(backbone, 'rgb', masks=0), tmp_path / 'mine.safetensors'
    with pytest.raises(ValueError, match='has one label'):
        write_task(replace(task, info=replace(task.info, on_supports=True)), path)
    write_task(read_task(find_task('tabletop')), path)
    assert read_task(path).format_version == 4


def test_eval_ignores_the_labels_of_bop_data(cli, tmp_path):
    pytest.importorskip('pycocotools')
    code, out, _ = cli('eval', 'tabletop', write_bop(tmp_path), '--json', '--device', 'cpu')
    facts = json.loads(out)
    assert (code, facts['boxes']) == (0, 4) and {'recall', 'precision'} <= facts.keys()

"""From the network's outputs to masks, supports and extents; and the shipped network."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from support.datasets import write_bop
from support.rooms import FLOOR, TABLE, WALL, Block, view_of
from support.tasks import make_detector
from support.workcell import BLUE, bracket, holes, workcell
from triathlon_ros import Box, Frame, Intrinsics, Question, Toolbox
from triathlon_ros.detection.detector import placed_boxes
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.transforms import from_quaternion
from triathlon_ros.geometry.extents import things_in
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.inference.predictor import Query
from triathlon_ros.tabletop.extents import Surroundings
from triathlon_ros.tabletop.masks import Mask
from triathlon_ros.tabletop.segmentation import SAME_LOGIT, sigmoid
from triathlon_ros.tasks import mask_head as head
from triathlon_ros.tasks.answer import Detection
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.regions import Region
from triathlon_ros.tasks.task import Head
from triathlon_ros.tasks.task_file import read_task, write_task

ROOM = [FLOOR, WALL, TABLE]
CARTON = Block((-0.13, 0.85, 0.7), (0.12, 0.06, 0.2), turn=0.5)
TIN = Block((0.14, 0.8, 0.7), (0.09, 0.06, 0.05), (40, 60, 200), turn=-0.9)
BY_QUALITY = Head(np.array([[name == 'quality' for name in head.SCORED]]) * 1.0, np.zeros(1))


@pytest.fixture(scope='module')
def toolbox():
    return Toolbox(['tabletop', 'imagenet'], 'cpu')


def ideal_outputs(masks, spec, frame, turns=0, unsure=()):
    """What a perfect network gives. It knows that the `unsure` are things, but not their masks."""
    (width, height), stride = spec.size, head.STRIDE
    outputs = np.zeros((head.OUTPUTS, height // stride, width // stride), np.float32)
    outputs[[head.THING, head.FEATURES.start]] = -9
    outputs[[head.KERNEL.start, head.VISIBLE]] = 1
    outputs[head.STRICTNESS] = 5
    y, x = np.indices(outputs.shape[1:]) + 0.5
    for number, mask in enumerate([*masks, *unsure]):
        white = Frame(np.dstack([mask * np.uint8(255)] * 3))
        picture = spec.picture(white, frame.whole, turns)[..., 0] > 0.55
        share = cv2.resize(picture.astype(np.float32), x.shape[::-1], interpolation=cv2.INTER_AREA)
        left, top, across, down = np.divide(cv2.boundingRect(picture.view(np.uint8)), stride)
        reach = np.array([x - left, y - top, left + across - x, top + down - y]).clip(min=0.05)
        is_own = share > sigmoid(outputs[head.THING])
        logits = np.log((share + 1e-3) / (1.001 - share))[is_own]
        outputs[head.REACH, is_own] = np.log(reach / head.TYPICAL_REACH)[:, is_own]
        outputs[head.THING, is_own] = logits
        outputs[head.FEATURES.start, is_own] = logits - SAME_LOGIT
        outputs[head.QUALITY, is_own] = 4 if number < len(masks) else -6
    return outputs


@pytest.fixture
def placed(toolbox, monkeypatch):
    """The answer if the network saw just these blocks, and saw them perfectly."""

    def answer(view, blocks=(), turns=0, unsure=(), **wishes):
        predictor = toolbox.predictor('tabletop')
        sure, unsure = ([view.masks[each] for each in some] for some in (blocks, unsure))
        outputs = ideal_outputs(sure, predictor.task.info.inputs['rgb'], view.frame, turns, unsure)
        rows = outputs.reshape(head.OUTPUTS, -1).T
        seen = Observation(view.frame, turns, checks_depth=False)
        with monkeypatch.context() as patch:
            patch.setattr(predictor.pool, 'run', lambda streams, images: [rows])
            patch.setitem(predictor.task.heads, 'rgb', BY_QUALITY)
            return predictor.run(seen, Question('tabletop', outlines=True, masks=True, **wishes))

    return answer


def in_frame(found, view):
    whole = np.zeros(view.frame.size[::-1], bool)
    whole[Mask(found.box, found.mask).window] = found.mask
    return whole


def overlap(mask, other):
    return (mask & other).sum() / (mask | other).sum()


def detection_of(block, answer, view):
    (found,) = [each for each in answer.detections if each.box.overlap(view.boxes[block]) > 0.6]
    return found


def assert_measured(block, answer, view, spare=0.015):
    found = detection_of(block, answer, view)
    surplus = np.subtract(found.extent.size, block.size)
    assert np.abs(surplus).max() < spare
    assert view.in_room(found.extent.center) == pytest.approx(block.center, abs=0.6 * spare)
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
def test_things_are_measured_from_any_camera(placed, camera):
    view = view_of([*ROOM, CARTON, TIN], **camera)
    answer = placed(view, [CARTON, TIN])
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


def test_things_that_touch_get_their_own_pixels(placed):
    pair = [
        Block((-0.05, 0.8, 0.7), (0.1, 0.06, 0.15)),
        Block((0.06, 0.8, 0.7), (0.12, 0.06, 0.09), TIN.color),
    ]
    view = view_of([*ROOM, *pair], (0.1, 0.2, 1.25))
    answer = placed(view, pair)
    assert len(answer.detections) == 2
    for block in pair:
        found = detection_of(block, answer, view)
        assert found.extent.size[:2] == pytest.approx(block.size[:2], abs=0.02)
        assert overlap(in_frame(found, view), view.masks[block]) > 0.88
    assert not np.logical_and(*(in_frame(each, view) for each in answer.detections)).any()


@pytest.mark.parametrize('turns', range(4))
@pytest.mark.parametrize('size', [(320, 240), (853, 300), (301, 500)])
def test_masks_fit_a_frame_of_any_shape_that_is_turned_any_way(placed, size, turns):
    rod = Block((0.1, 0.85, 0.7), (0.3, 0.08, 0.06), turn=0.8)
    view = view_of([*ROOM, rod], size=size)
    (found,) = placed(view, [rod], turns).detections
    assert found.mask.dtype == bool and found.mask.shape == (found.box.height, found.box.width)
    assert overlap(in_frame(found, view), view.masks[rod]) > 0.9
    assert found.visible == pytest.approx(sigmoid(1), abs=1e-3)


def test_a_thing_on_another_reaches_down_to_that(placed):
    crate, tin = Block((0, 0.8, 0.7), (0.4, 0.3, 0.12)), replace(TIN, foot=(0, 0.8, 0.82))
    view = view_of([*ROOM, crate, tin])
    found = detection_of(tin, placed(view, [crate, tin]), view)
    assert view.in_room(found.extent.center) == pytest.approx(tin.center, abs=0.01)
    assert view.in_room(found.support.point)[2] == pytest.approx(0.7, abs=0.004)


def test_packed_things_that_hide_every_surface_are_measured(placed):
    places = [(x, y) for x in (-0.16, 0, 0.16) for y in (-0.11, 0, 0.11)]
    boxes = [
        Block((x, y, 0), (0.158, 0.108, 0.05), (40 + 20 * n, 90, 90))
        for n, (x, y) in enumerate(places)
    ]
    view = view_of(boxes, (0, 0, 0.42), pitch=90)
    answer = placed(view, boxes)
    assert len(answer.detections) == 9 and answer.support is None
    found = detection_of(boxes[4], answer, view)
    assert found.extent.size[:2] == pytest.approx(boxes[4].size[:2], abs=0.008)
    assert view.in_room(found.position) == pytest.approx((0, 0, 0.05), abs=0.005)


def test_what_is_seen_and_not_given_is_mentioned_and_never_an_empty_ok(placed):
    view = view_of([*ROOM, CARTON, TIN])
    nothing, some = (placed(view, blocks, unsure=[CARTON]) for blocks in ([], [TIN]))
    assert nothing.detections == () and "can't be outlined" in nothing.refusal
    assert some.recognized and len(some.detections) == 1
    assert some.position_fault == nothing.refusal
    # A wish for surer ones only cuts the list.
    strict = placed(view, [CARTON, TIN], min_score=1)
    assert strict.recognized and strict.detections == () and not strict.position_fault


def tote(floor=0.0):
    """Of 40 x 30 cm, on the floor of the room."""
    walls = [Block((x, 0, 0), (0.01, 0.3, 0.15)) for x in (-0.2, 0.2)]
    walls += [Block((0, y, 0), (0.4, 0.01, 0.15)) for y in (-0.15, 0.15)]
    return [FLOOR, *walls, Block((0, 0, 0), (0.39, 0.29, floor + 0.005), TIN.color)]


@pytest.mark.parametrize('turns', [0, 1])
def test_a_full_tote_that_the_network_overlooks_is_never_an_empty_ok(placed, turns):
    empty, full = (view_of(tote(floor), (0.1, 0, 0.8), pitch=90) for floor in (0, 0.1))
    answer = placed(empty, turns=turns)
    assert answer.recognized and not answer.position_fault
    assert "can't be outlined" in placed(full, turns=turns).refusal
    inside = full.boxes[tote(0.1)[-1]]
    assert not placed(full, turns=turns, box=inside).recognized
    beside = Box(inside.x + inside.width + 5, 0, 40, 240)
    assert placed(full, turns=turns, box=beside).recognized


@pytest.mark.parametrize('pitch', [60, 90, 115])
def test_the_wall_of_a_tote_is_no_support(placed, pitch):
    things = [Block((x, 0.03, 0.005), (0.17, 0.2, 0.04)) for x in (-0.1, 0.1)]
    eye = (0, -0.35 / np.tan(np.radians(pitch)), 0.35)
    view = view_of([*tote()[1:], *things], eye, pitch=pitch)
    answer = placed(view, things)
    assert answer.support.normal == pytest.approx(view.rotation[:, 2], abs=0.05)
    assert all(each.support for each in answer.detections)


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


def test_without_a_surface_it_says_so_and_still_measures(placed):
    held = replace(CARTON, foot=(0, 0, 1.2))
    view = view_of([WALL, held], (0, -0.8, 1.4), pitch=0)
    answer = placed(view, [held])
    assert answer.recognized and answer.support is None
    assert answer.position_fault == 'no table, shelf or floor is in view'
    (found,) = answer.detections
    assert found.support is None
    assert view.in_room(found.extent.center) == pytest.approx(held.center, abs=0.04)


def test_another_detector_gets_extents_for_small_things_and_a_reason_for_the_rest(toolbox):
    view = view_of([*ROOM, CARTON], (0, 0, 1.25))
    seen, task = Observation(view.frame), toolbox.tasks['tabletop']
    query = Query(task, 'rgb', seen, view.frame.whole, 0.5, outlines=True, masks=True)
    boxes = [Detection('thing', 0.9, view.boxes[each], None) for each in (CARTON, FLOOR)]
    answer = placed_boxes(query, boxes)
    assert_measured(CARTON, answer, view, spare=0.025)
    assert overlap(in_frame(answer.detections[0], view), view.masks[CARTON]) > 0.8
    assert answer.detections[0].outline and answer.detections[1].extent is None
    assert 'for 1 of 2 boxes, only a thing of up to' in answer.position_fault


@pytest.mark.parametrize('size', [(1, 1), (3, 2), (9, 7), (40, 30), (2000, 3), (160, 120)])
def test_any_depth_and_any_box_or_mask_give_finite_answers(size):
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
        boxes = [Box(0, 0, *size), Box(0, 0, 1, 1)]
        for thing in things_in(layout, boxes):
            assert len(thing.outline) >= 3 and thing.frame_mask().shape == size[::-1]
            if thing.extent:
                assert np.isfinite([thing.extent.center, thing.extent.size, thing.position]).all()
        masks = [Mask(boxes[0], noise >= 0), Mask(boxes[0], noise >= 0.9 * noise.max()).tight()]
        masks.append(Mask(boxes[1], np.ones((1, 1), bool)))
        around = Surroundings(layout.cloud, masks[1:])
        for mask in masks:
            position, extent, _ = around.place(mask)
            assert len(mask.outline()) >= 3
            assert not extent or np.isfinite([extent.center, extent.size, position]).all()


def test_the_shipped_task_finds_and_names_things_and_a_bare_table_is_empty(toolbox):
    view = view_of([*ROOM, CARTON, TIN], size=(640, 480))
    answer = toolbox.detect_objects(view.frame, 'tabletop', box_task='imagenet')
    assert len(answer.detections) == 2
    for block in (CARTON, TIN):
        assert_measured(block, answer, view)
    for each in answer.detections:
        assert each.follow_up.hypotheses and each.visible > 0.8
        assert not each.outline and each.mask is None
    more = toolbox.detect_objects(view.frame, 'tabletop', min_score=0.01).detections
    assert [replace(each, follow_up=None) for each in answer.detections] == list(more[:2])

    bare = toolbox.detect_objects(view_of(ROOM, size=(640, 480)).frame, 'tabletop')
    assert bare.recognized and bare.detections == () and bare.support and not bare.position_fault


@pytest.mark.parametrize('pattern', [holes, lambda x, y: holes(x, y)], ids=['drilled', 'printed'])
def test_the_holes_of_a_fixture_table_are_no_things(toolbox, pattern):
    pytest.importorskip('embreex')
    for things in ([], [(bracket(), BLUE)]):
        answer = toolbox.detect_objects(workcell(things, pattern, tilt=0.4), 'tabletop')
        assert answer.recognized and len(answer.detections) == len(things)


def test_a_poster_of_things_has_none(toolbox):
    frame = view_of([*ROOM, CARTON, TIN], size=(640, 480)).frame
    flat = np.random.default_rng(0).normal(1, 0.001, (480, 640)) + np.linspace(0, 0.1, 640)
    assert toolbox.detect_objects(replace(frame, depth=flat), 'tabletop').detections == ()


@pytest.mark.parametrize('lacking', ['depth', 'intrinsics'])
def test_without_depth_or_intrinsics_it_says_why_there_are_no_extents(toolbox, lacking):
    frame = replace(view_of([*ROOM, CARTON, TIN], size=(640, 480)).frame, **{lacking: None})
    answer = toolbox.detect_objects(frame, 'tabletop', masks=True)
    assert [each.mask.mean() > 0.6 for each in answer.detections] == [True, True]
    assert answer.recognized and answer.position_fault == f'the frame has no {lacking}'
    assert not any(each.extent or each.position for each in answer.detections)


def test_only_a_task_with_one_label_is_on_supports_and_older_releases_refuse_it(backbone, tmp_path):
    task, path = make_detector(backbone, 'rgb', masks=0), tmp_path / 'mine.safetensors'
    with pytest.raises(ValueError, match='has one label'):
        write_task(replace(task, info=replace(task.info, on_supports=True)), path)
    for name, version in (('tabletop_boxes', 4), ('tabletop', 5)):
        write_task(read_task(find_task(name)), path)
        assert read_task(path).format_version == version


def test_the_tabletop_file_of_format_4_is_served_as_a_detector():
    view = view_of([*ROOM, CARTON, TIN], size=(640, 480))
    answer = Toolbox('tabletop_boxes', 'cpu').detect_objects(view.frame, 'tabletop_boxes')
    for block in (CARTON, TIN):
        assert_measured(block, answer, view, spare=0.025)


@pytest.mark.parametrize(
    ('change', 'said'),
    [
        ({'conv1.weight': np.zeros((64, 3, 7, 7), np.float32)}, r'\(64, 6, 7, 7\)'),
        ({'conv1.center': np.zeros((64, 6), np.float32)}, 'no other edit'),
        ({'masks.outputs.bias': np.zeros(3, np.float16)}, 'masks.outputs.bias should be'),
    ],
)
def test_a_segmenting_stream_of_the_wrong_shape_is_refused(toolbox, tmp_path, change, said):
    task = toolbox.tasks['tabletop']
    with pytest.raises(ValueError, match=said):
        write_task(replace(task, streams={'rgb': task.streams['rgb'] | change}), tmp_path / 'odd')


def test_eval_ignores_the_labels_of_bop_data(cli, tmp_path):
    pytest.importorskip('pycocotools')
    code, out, _ = cli('eval', 'tabletop', write_bop(tmp_path), '--json', '--device', 'cpu')
    facts = json.loads(out)
    assert (code, facts['boxes']) == (0, 4) and {'recall', 'precision'} <= facts.keys()


def test_the_ignore_mask_takes_away_an_arm_and_its_share_of_a_thing(placed):
    arm = Block((0.14, 0.78, 0.75), (0.04, 0.04, 0.3), (60, 60, 60))
    view = view_of([*ROOM, CARTON, TIN, arm])
    ignore, edge = view.masks[arm].copy(), view.boxes[CARTON].x + 8
    ignore[:, :edge] = True
    view.frame = replace(view.frame, ignore=ignore)
    answer = placed(view, [CARTON, TIN, arm])
    assert answer.left_out == 'left out: 1 thing under the ignore mask'
    assert len(answer.detections) == 2 and not answer.position_fault
    assert detection_of(CARTON, answer, view).box.x == edge
    assert not any((in_frame(each, view) & ignore).any() for each in answer.detections)


def test_what_can_t_be_outlined_counts_only_in_the_region(placed):
    view = view_of([*ROOM, CARTON, TIN])
    around_tin, around_carton = (view.boxes[each].resized(80, 100) for each in (TIN, CARTON))
    assert not placed(view, [TIN], unsure=[CARTON], box=around_tin).position_fault
    answer = placed(view, [TIN], unsure=[CARTON], box=around_carton)
    assert "can't be outlined" in answer.refusal and 'outside the roi' in answer.left_out
    view.frame = replace(view.frame, ignore=view.masks[CARTON])
    assert placed(view, unsure=[CARTON]).recognized


@pytest.mark.parametrize('turns', [0, 1])
def test_a_close_up_is_answered_in_the_frame_s_pixels(toolbox, monkeypatch, turns):
    view = view_of([*ROOM, TIN], size=(1024, 768), roll=-90 * turns)
    predictor, roi = toolbox.predictor('tabletop'), view.boxes[TIN].resized(200, 200)
    close_up = Region(view.frame, roi).close_up()
    window = close_up.slices
    spec, crop = predictor.task.info.inputs['rgb'], Frame(view.frame.color[window])
    outputs = ideal_outputs([view.masks[TIN][window]], spec, crop, turns)

    def run(streams, images):
        assert np.array_equal(images[0][:3], spec.prepare(view.frame, close_up, turns))
        return [outputs.reshape(head.OUTPUTS, -1).T]

    monkeypatch.setattr(predictor.pool, 'run', run)
    monkeypatch.setitem(predictor.task.heads, 'rgb', BY_QUALITY)
    seen = Observation(view.frame, turns, checks_depth=False)
    answer = predictor.run(seen, Question('tabletop', roi, masks=True))
    assert overlap(in_frame(answer.detections[0], view), view.masks[TIN]) > 0.9
    assert_measured(TIN, answer, view)

"""The roi, the ignore mask and the workspace, with a detector whose boxes are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support import wire
from support.bags import START, write_bag
from support.rooms import FLOOR, TABLE, WALL, Block, view_of
from triathlon_ros import Box, Detection, Frame, Question, Toolbox, Tracker, Workspace
from triathlon_ros.camera.capture import Capture
from triathlon_ros.detection.detector import Detector
from triathlon_ros.errors import BadFrame, BadInput
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.tasks.answer import status_of
from triathlon_ros.tasks.regions import Region

LEFT = Block((-0.15, 0.85, 0.7), (0.1, 0.06, 0.12))
RIGHT = Block((0.15, 0.85, 0.7), (0.1, 0.06, 0.12), (40, 60, 200))
VIEW = view_of([FLOOR, WALL, TABLE, LEFT, RIGHT])
FRAME, BOXES = VIEW.frame, [VIEW.boxes[LEFT], VIEW.boxes[RIGHT]]
LEFT_HALF = Box(0, 0, 160, 240)


@pytest.fixture(scope='module')
def toolbox():
    return Toolbox(['detect', 'imagenet'], 'cpu', check_depth=False)


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    """Those that the detector was shown. It finds the part of each block that is in one."""
    shown = []

    def boxes(self, query, outputs, least):
        shown.append(window := query.box)
        scale = query.seen.frame.size[0] / FRAME.size[0]
        for box in (each.scaled(scale, scale) for each in BOXES):
            part = replace(box, x=box.x - window.x, y=box.y - window.y)
            part = part.clipped(window.width, window.height)
            if part.area:
                part = replace(part, x=part.x + window.x, y=part.y + window.y)
                yield Detection(query.task.info.labels[0], 0.9, part, None)

    monkeypatch.setattr(Detector, '_boxes', lambda *given: list(boxes(*given)))
    return shown


def boxes_of(answer):
    return [each.box for each in answer.detections]


def test_a_roi_only_cuts_the_list(toolbox):
    whole = toolbox.detect_objects(FRAME)
    through_the_left = Box(0, 0, BOXES[0].center[0] + 3, 240)
    answer = toolbox.detect_objects(FRAME, roi=through_the_left, box_task='imagenet')
    assert [replace(each, follow_up=None) for each in answer.detections] == [whole.detections[0]]
    assert status_of(answer) == ('OK', 'left out: 1 thing outside the roi')
    empty = toolbox.detect_objects(FRAME, roi=Box(0, 0, 30, 30))
    assert status_of(empty) == ('OK', 'nothing found; left out: 2 things outside the roi')
    with pytest.raises(BadInput, match='outside the 320x240 image'):
        toolbox.detect_objects(FRAME, roi=Box(300, 0, 30, 30))


def test_a_small_roi_gets_a_close_up_unless_that_cuts_its_thing(toolbox, windows):
    for scale, looks in ((4, 1), (12, 2)):
        large = Frame(FRAME.color.repeat(scale, 0).repeat(scale, 1))
        box = BOXES[0].scaled(scale, scale)
        windows.clear()
        assert boxes_of(toolbox.detect_objects(large, roi=box.resized(50, 50))) == [box]
        assert (windows[0].width, windows[0].height, len(windows)) == (640, 480, looks)


@pytest.mark.parametrize('roi', [Box(0, 0, 1, 1), Box(1500, 900, 420, 180), Box(900, 0, 9, 600)])
def test_a_close_up_holds_its_roi_and_stays_in_the_frame(roi):
    close_up = Region(Frame(np.zeros((1080, 1920, 3), np.uint8)), roi).close_up()
    assert close_up.margin_in(1920, 1080) >= 0
    assert close_up.overlap(roi) == pytest.approx(roi.area / close_up.area)


@pytest.mark.parametrize('step', [1, 2])
def test_what_is_under_the_ignore_mask_is_left_out(toolbox, step):
    frame = replace(FRAME, ignore=VIEW.masks[RIGHT][::step, ::step] * np.uint8(255))
    for answer in (toolbox.detect_objects(frame), Tracker(toolbox).update(frame)):
        assert boxes_of(answer) == BOXES[:1] and answer.detections[0].mask is None
        assert status_of(answer) == ('OK', 'left out: 1 thing under the ignore mask')


def test_a_finger_before_a_thing_is_no_part_of_it(toolbox):
    finger = np.zeros_like(VIEW.masks[LEFT])
    finger[BOXES[0].resized(8, 100).slices] = True
    frame = replace(FRAME, depth=np.where(finger, 0.3, FRAME.depth), ignore=finger)
    found, clear = (toolbox.detect_objects(f, masks=True).detections[0] for f in (frame, FRAME))
    assert found.position == pytest.approx(clear.position, abs=0.015)
    assert found.mask.any() and not (found.mask & finger[found.box.slices]).any()


def test_an_empty_answer_is_refused_where_most_is_ignored(toolbox):
    ignore = np.zeros((240, 320), bool)
    ignore[:, :150] = True
    frame = replace(FRAME, ignore=ignore)
    status, message = status_of(toolbox.detect_objects(frame, roi=LEFT_HALF))
    assert status == 'UNRECOGNIZED' and 'the ignore mask covers 94% of the roi' in message
    status, message = status_of(toolbox.detect_objects(frame, roi=Box(140, 0, 100, 20)))
    assert status == 'OK' and 'covers 10% of the roi' in message


def test_the_mask_is_in_the_camera_s_own_pixels_however_it_is_mounted():
    on_its_side = Toolbox(['detect'], 'cpu', check_depth=False, camera_rotation=90)
    answer = on_its_side.detect_objects(replace(FRAME, ignore=VIEW.masks[RIGHT]))
    assert boxes_of(answer) == BOXES[:1]
    with pytest.raises(BadInput, match=r'240x320 .* nor rotated'):
        replace(FRAME, ignore=np.rot90(VIEW.masks[RIGHT]))


@pytest.mark.parametrize(
    ('mask', 'words'),
    [
        (wire.raw(np.ones((320, 240), np.uint8), 'mono8'), 'nor rotated'),
        (wire.raw(np.ones((240, 320), np.uint16), '16UC1'), 'must be a raw mono8'),
        (wire.raw(np.ones((240, 320), np.uint8), 'mono8', wire.header(0, 'ir')), "frame is 'ir'"),
    ],
)
def test_an_unusable_mask_fails_only_the_searches(toolbox, mask, words):
    frame = Capture(wire.color_message(replace(FRAME, frame_id='camera')), ignore=mask).frame()
    found, named = toolbox.answer(frame, [Question('detect'), Question('imagenet')])
    assert isinstance(found, BadFrame) and words in str(found) and named.hypotheses


def test_a_workspace_is_a_box_in_any_frame(toolbox):
    answer, camera = toolbox.detect_objects(FRAME), RigidTransform(VIEW.rotation.T, VIEW.eye)
    inside = Workspace((0, 0.5, 0.7), (0.5, 1, 1)).confine(answer, camera)
    assert inside.detections == answer.detections[1:]
    assert inside.left_out == 'left out: 1 thing outside the workspace'
    elsewhere = Workspace((5, 5, 5), (6, 6, 6))
    assert status_of(elsewhere.confine(answer))[1].startswith('nothing found; left out: 2 things')
    assert elsewhere.confine(replace(answer, doubt='a heap')).refusal == 'a heap'
    blind = elsewhere.confine(toolbox.detect_objects(Frame(FRAME.color)))
    assert boxes_of(blind) == BOXES and '2 things without a position may be' in status_of(blind)[1]


@pytest.mark.parametrize('values', [[0, 0, 0, 1, 1], [0, 1, 0, 1, 0, 1], [0, 0, np.nan, 1, 1, 1]])
def test_a_workspace_must_be_a_box(values):
    with pytest.raises(BadInput, match='the least x, y and z'):
        Workspace.from_values(values)


def test_a_task_says_when_it_has_no_masks(toolbox):
    (error,) = toolbox.answer(FRAME, [Question('imagenet', masks=True)])
    assert isinstance(error, BadInput) and 'gives none' in str(error)
    answer = toolbox.detect_objects(Frame(FRAME.color), masks=True)
    assert answer.detections[0].mask is None and 'no depth' in status_of(answer)[1]


def test_predict(cli, toolbox, tmp_path):
    color, depth, ignore, drawn = (tmp_path / f'{name}.png' for name in 'cdio')
    Image.fromarray(FRAME.color).save(color)
    Image.fromarray(np.rint(FRAME.depth * 1000).astype(np.uint16)).save(depth)
    Image.fromarray(VIEW.masks[RIGHT]).save(ignore)
    words = 'predict', 'detect', color, '--depth', depth, '--intrinsics', '288,288,160,120'
    for option in ('--roi=0,0,160,240', f'--ignore={ignore}', '--workspace=-1,-1,0,0,1,2'):
        _, out, _ = cli(*words, '--no-check-depth', '--json', '--masks', '--draw', drawn, option)
        (found,) = json.loads(out)['detections']
        assert 'left out: 1 thing' in json.loads(out)['message']
    runs, size = found['mask']['counts'], found['mask']['size']
    mask = np.repeat(np.arange(len(runs)) % 2, runs).reshape(size, order='F')
    assert (mask == VIEW.masks[LEFT][BOXES[0].slices]).mean() > 0.85
    is_changed = (np.asarray(Image.open(drawn)) != FRAME.color).any(axis=2)
    assert is_changed[BOXES[0].slices][mask > 0].all()


def test_replay_takes_each_image_s_own_mask_and_keeps_its_options(cli, tmp_path):
    frames = [replace(FRAME, stamp=START + n * 10**8, frame_id='camera') for n in range(3)]
    moments = [wire.camera(frame) for frame in frames]
    for moment, block in zip(moments, (LEFT, RIGHT), strict=False):
        pixels, header = VIEW.masks[block].astype(np.uint8), moment['color/image'].header
        moment['/cam/ignore/image'] = wire.raw(pixels, 'mono8', header)
    words = 'replay', write_bag(tmp_path / 'bag', moments), '--tasks', 'detect', '--no-check-depth'
    first, second, third = map(json.loads, cli(*words, '--masks')[1].splitlines())
    assert [Box(**d['box']) for each in (second, first) for d in each['detections']] == BOXES
    assert 'mask' in first['detections'][0]
    assert third['status'] == 'NO_FRAME' and '/cam/ignore/image' in third['message']

    file = tmp_path / 'expected.yaml'
    cli(*words, '--roi=0,0,320,200', '--workspace=-1,-1,0,0,1,2', '--write', file)
    assert '--workspace=-1.0' in file.read_text() and '--roi' in file.read_text()
    assert cli(*words[:2], '--expect', file)[0] == 0

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from support.bags import FIXTURES
from support.pictures import make_frame, save_frame
from support.tasks import make_detector, make_task
from triathlon_ros import Box, Frame, Toolbox
from triathlon_ros.detection.detector import Detector
from triathlon_ros.errors import BadInput, MissingDepth, MissingIntrinsics
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.devices import create_engine
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.inference.predictor import Query
from triathlon_ros.inference.streams import Streams
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.heads import TYPICAL_REACH, decode
from triathlon_ros.tasks.task import Calibration
from triathlon_ros.tasks.task_file import read_task, write_task

FRAME = make_frame()


@pytest.fixture(scope='module')
def detector(backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp('detector') / 'finder.safetensors'
    write_task(make_detector(backbone), path)
    return path


@pytest.fixture(scope='module')
def toolbox(small_tasks, detector):
    return Toolbox([small_tasks, detector], 'cpu')


def test_boxes_come_back_in_the_image_s_pixels_and_only_a_label_s_own_suppress(backbone):
    task, frame = make_detector(backbone), make_frame(size=(480, 200))  # 5 pixels a pixel, 60 above
    task.info.calibration['rgbd'] = Calibration()
    points, _ = pyramid.locations((96, 64))
    outputs = np.full((len(points), 7), -9, np.float32)

    def propose(point, label, logit, edges):
        place = np.flatnonzero((points == point).all(axis=1))[0]
        outputs[place, label], outputs[place, 3:] = (
            logit,
            np.log(np.divide(edges, 8 * TYPICAL_REACH)),
        )

    propose((44, 28), 0, 2, (4, 8, 16, 12))
    propose((52, 28), 0, 1, (12, 8, 8, 12))
    propose((52, 36), 1, 0.5, (12, 16, 8, 4))
    propose((4, 12), 2, 0.1, (30, 30, 6, 8))
    propose((84, 4), 2, 3, (2, 2, 2, 2))  # Above the image.
    detector = Detector(task, Streams(create_engine('cpu', backbone), backbone, 'auto'))
    query = Query(task, 'rgbd', Observation(frame), frame.whole, 0.5)
    found = detector.read_out(query, outputs).detections
    assert [(each.label, each.box) for each in found] == [
        ('a', Box(200, 40, 100, 100)),
        ('b', Box(200, 40, 100, 100)),
        ('c', Box(0, 0, 50, 40)),
    ]
    assert found[0].score == pytest.approx(1 / (1 + math.exp(-2)))


def test_a_box_that_overlaps_a_better_one_of_its_label_loses_score():
    points, _ = pyramid.locations((96, 64))
    outputs = np.full((len(points), 6), -9, np.float32)
    outputs[:, 2:] = -np.log(TYPICAL_REACH)  # Boxes of 16 pixels; neighbours overlap by a third.
    for x, label, logit in [(20, 0, 3), (28, 0, 2), (28, 1, 1.5), (60, 0, 1.2), (68, 0, 0.5)]:
        outputs[np.flatnonzero((points == (x, 28)).all(axis=1))[0], label] = logit
    found = decode(outputs, (96, 64), Calibration(0.5, 0.5, overlap_penalty=9))
    assert (found.boxes[:, 0].tolist(), found.labels.tolist()) == ([12, 20, 52, 20], [0, 1, 0, 0])
    assert found.scores == pytest.approx(1 / (1 + np.exp(-2 * np.array([3, 1.5, 1.2, 1]))))
    assert not decode(outputs - 20, (96, 64), Calibration(1, 0.5, overlap_penalty=9)).scores.size


@pytest.mark.parametrize(('penalty', 'version'), [(0, 3), (4, 4)])
def test_a_penalty_needs_the_newest_format(backbone, tmp_path, penalty, version):
    task, path = make_detector(backbone), tmp_path / 'finder.safetensors'
    task.info.calibration['rgbd'] = Calibration(overlap_penalty=penalty)
    write_task(task, path)
    assert read_task(path).format_version == version


def test_a_box_task_answers_about_each_box_as_it_does_alone(toolbox):
    answer = toolbox.detect_objects(FRAME, box_task='pose')
    assert len(answer.detections) > 1 and answer.recognized and answer.label is None
    for each in answer.detections:
        assert each.follow_up == toolbox.estimate_pose(FRAME, each.box)
        assert each.position == each.follow_up.pose.position
    with pytest.raises(BadInput, match='takes no box'):
        toolbox.detect_objects(FRAME, box_task='scene')
    with pytest.raises(MissingIntrinsics):
        toolbox.detect_objects(replace(FRAME, intrinsics=None), box_task='pose')


def test_a_box_without_depth_fails_alone(backbone, detector, tmp_path):
    write_task(make_task(backbone, 'object', 'rgbd'), tmp_path / 'solid.safetensors')
    toolbox, depth = Toolbox([detector, tmp_path], 'cpu'), FRAME.depth.copy()
    depth[:, :110] = 0
    answer = toolbox.detect_objects(replace(FRAME, depth=depth), box_task='solid', min_score=0.01)
    assert {isinstance(each.follow_up, MissingDepth) for each in answer.detections} == {True, False}


def test_min_score_only_cuts_the_list_and_positions_need_intrinsics(toolbox):
    many = toolbox.detect_objects(FRAME, min_score=0.2).detections
    assert toolbox.detect_objects(FRAME).detections == tuple(d for d in many if d.score >= 0.5)
    assert not any(
        d.position for d in toolbox.detect_objects(replace(FRAME, intrinsics=None)).detections
    )
    nothing = toolbox.detect_objects(FRAME, min_score=1)
    assert nothing.recognized and nothing.detections == ()
    for score in (-0.1, 1.5, math.nan):
        with pytest.raises(BadInput, match='min_score'):
            toolbox.detect_objects(FRAME, min_score=score)


def test_a_covered_camera_is_not_an_empty_scene_but_a_bare_wall_is(backbone, tmp_path):
    write_task(make_detector(backbone, 'rgb'), tmp_path / 'finder.safetensors')
    toolbox, wall = Toolbox(tmp_path, 'cpu'), np.full((120, 160), 2.0)
    for level, depth, sees in [(0, wall, 0), (255, wall, 0), (130, None, 0), (130, wall, 1)]:
        answer = toolbox.detect_objects(Frame(np.full((120, 160, 3), level, np.uint8), depth))
        assert answer.recognized == sees and (sees or answer.detections == ())


@pytest.mark.parametrize('in_int8', [False, True])
@pytest.mark.parametrize(('name', 'shape'), [('detect', (164, 96)), ('tabletop', (450, 33))])
def test_the_shared_graph_gives_a_ready_stream_s_features(backbone, name, shape, in_int8):
    task, size = read_task(find_task(name)), (100, 70)
    image = replace(task.info.inputs['rgb'], size=size).prepare(FRAME, FRAME.whole)
    image = np.concatenate([image, image / 3]) if task.segments else image
    ready, shared = (
        engine.run(
            [engine.load(task.streams['rgb'], size, task.int8['rgb'] if in_int8 else None)], [image]
        )[0]
        for engine in (OnnxEngine(backbone), OnnxEngine(backbone, memory_budget=1))
    )
    assert ready.shape == shape
    np.testing.assert_allclose(shared, ready, atol=0 if in_int8 else 1e-3)


def test_a_pyramid_belongs_to_every_detector_and_to_nothing_else(backbone, tmp_path):
    detector, other = make_detector(backbone, 'rgb'), make_task(backbone)
    for task, streams in [(detector, other.streams), (other, detector.streams)]:
        with pytest.raises(ValueError, match='pyramid'):
            write_task(replace(task, streams=streams), tmp_path / 'odd.safetensors')


def test_predict_and_replay_list_the_boxes(cli, toolbox, detector, small_tasks, tmp_path):
    save_frame(FRAME, tmp_path / 'c.png', tmp_path / 'd.png')
    words = 'predict', detector, tmp_path / 'c.png', '--depth', tmp_path / 'd.png'
    best = toolbox.detect_objects(FRAME).detections[0]
    assert Box(**json.loads(cli(*words, '--json')[1])['detections'][0]['box']) == best.box
    assert str(best.box) in cli(*words)[1] and 'nothing' in cli(*words, '--min-score', 1)[1]
    box_task = '--box-task', small_tasks / 'pose.safetensors'
    assert 'orientation' in cli(*words, *box_task, '--intrinsics', '128,128,80,60')[1]
    code, lines, _ = cli('replay', FIXTURES / 'discs', '--tasks', detector, *box_task)
    first = json.loads(lines.splitlines()[0])['detections'][0]
    assert code == 0 and first['position'] == first['follow_up']['position']

"""Several questions about one frame, and what OK means."""

import json
from dataclasses import replace

import pytest

from support import wire
from support.pictures import make_frame, save_frame
from support.tasks import make_detector, make_task
from triathlon_ros import Answer, Box, Question, Toolbox
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.errors import BadInput, MissingDepth, UnknownTask
from triathlon_ros.tasks.answer import status_of
from triathlon_ros.tasks.question import MAX_QUESTIONS, Depth, Needs
from triathlon_ros.tasks.task_file import write_task

FRAME, BOX = make_frame(), Box(90, 20, 60, 70)


@pytest.fixture(scope='module')
def toolbox(backbone, small_tasks):
    toolbox = Toolbox(small_tasks, 'cpu')
    toolbox.load(make_detector(backbone))
    unsure = make_task(backbone, seed=9)
    unsure.heads['rgb'].bias[0] = 0
    toolbox.load(replace(unsure, name='unsure'))
    return toolbox


def test_each_answer_is_the_single_verb_s_and_a_bad_question_fails_alone(toolbox):
    answers = toolbox.answer(
        replace(FRAME, depth=None),
        [
            Question('mugs'),
            Question('object', BOX),
            Question('object', Box(150, 0, 50, 50)),
            Question('scene'),
            Question(kind='pose', box=BOX),
            Question('object', min_score='high'),
            Question('object', label='mug'),
        ],
    )
    kinds = [UnknownTask, Answer, BadInput, MissingDepth, Answer, BadInput, BadInput]
    assert [type(each) for each in answers] == kinds
    assert answers[1] == toolbox.classify_object(FRAME, BOX)
    assert answers[4].pose.orientation == toolbox.estimate_pose(FRAME, BOX).pose.orientation


@pytest.mark.parametrize('questions', [[], [Question('scene')] * (MAX_QUESTIONS + 1), ['scene']])
def test_the_questions_must_be_a_list_within_the_limit(toolbox, questions):
    with pytest.raises(BadInput, match='questions'):
        toolbox.answer(FRAME, questions)


def test_tasks_with_one_stream_share_it_and_its_pass(backbone, monkeypatch):
    toolbox, passes = Toolbox([], 'cpu'), []
    for seed, name in enumerate(['first', 'second']):
        toolbox.load(replace(make_task(backbone, seed=seed, masks=0), name=name))
    run = toolbox.engine.run
    monkeypatch.setattr(toolbox.engine, 'run', lambda s, i: passes.extend(s) or run(s, i))
    boxes = [('first', BOX), ('second', BOX), ('first', BOX), ('second', None)]
    first, second, again, _ = toolbox.answer(FRAME, [Question(*each) for each in boxes])
    assert len(passes) == 2 and passes[0] is passes[1]
    assert first == again and first.hypotheses != second.hypotheses
    toolbox.unload('first')
    assert toolbox.ask('second', FRAME, BOX) == second


def test_requests_about_one_frame_share_its_pixels():
    feed = CameraFeed(FeedSettings())
    for name, message in wire.camera(FRAME, 'png').items():
        feed.add(name, message, 0)
    first, second = (feed.newest(Needs(Depth.REQUIRED), now).frame() for now in (0, 1000))
    assert first is second


def test_a_frame_whose_pixels_were_changed_is_checked_again(toolbox):
    frame = replace(FRAME, color=FRAME.color.copy())
    assert toolbox.classify_object(frame).recognized
    frame.color[:] = 0
    assert not toolbox.classify_object(frame).recognized
    fixed = replace(FRAME, color=FRAME.color.copy()).read_only()
    assert toolbox.observe(fixed).picture is toolbox.observe(fixed).picture


def test_nothing_under_a_half_is_ok_unless_the_caller_says_so(toolbox):
    answer = toolbox.classify_object(FRAME, task='unsure')
    best = answer.hypotheses[0]
    assert toolbox.tasks['unsure'].info.calibration['rgb'].min_score < best.score < 0.5
    assert not answer.recognized and 'below 0.500' in answer.refusal
    assert toolbox.classify_object(FRAME, task='unsure', min_score=0.1).label == best.label
    for verb in (toolbox.classify_object, toolbox.classify_scene, toolbox.estimate_pose):
        assert verb(FRAME).recognized and not verb(FRAME, min_score=0.999).recognized


def test_a_label_narrows_a_pose_and_a_detection(toolbox):
    assert toolbox.estimate_pose(FRAME, BOX, label='a').recognized
    assert 'not like b' in toolbox.estimate_pose(FRAME, BOX, label='b').refusal
    found = toolbox.detect_objects(FRAME, min_score=0.01).detections
    wanted = toolbox.detect_objects(FRAME, min_score=0.01, label=found[0].label).detections
    assert wanted == tuple(each for each in found if each.label == found[0].label) != found


@pytest.mark.parametrize(
    ('changes', 'task', 'cause'),
    [
        ({'depth': FRAME.depth * 0}, 'pose', 'no position: only 0% of the depth'),
        ({'depth': None}, 'pose', 'no position: the frame has no depth'),
        ({'intrinsics': None}, 'detect', 'no position: the frame has no intrinsics'),
    ],
)
def test_an_ok_says_why_it_has_no_position(toolbox, changes, task, cause):
    status, message = status_of(toolbox.ask(task, replace(FRAME, **changes)))
    assert status == 'OK' and cause in message
    assert status_of(toolbox.ask('pose', FRAME, BOX)) == ('OK', '')


def test_eval_counts_an_ok_about_an_unknown_thing_as_wrong(cli, backbone, tmp_path):
    write_task(make_task(backbone, 'scene'), tmp_path / 'always_a.safetensors')
    for seed, label in enumerate(['a', 'b', 'c', 'unknown']):
        save_frame(make_frame(seed), tmp_path / f'photos/{label}/1.png')
    words = 'eval', tmp_path / 'always_a.safetensors', tmp_path / 'photos', '--json'
    facts = json.loads(cli(*words)[1])
    assert (facts['ok_share'], facts['ok_right'], facts['accuracy']) == (100, 25, 33.33)
    facts = json.loads(cli(*words, '--min-score', 1)[1])
    assert (facts['ok_share'], facts['ok_right']) == (0, None)

"""`triathlon replay --expect` and `--write`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml
from trimesh import creation

from support import wire
from support.bags import FIXTURES, START, disc_frames, write_bag
from triathlon_ros import Answer, Box, Detection, Hypothesis, Toolbox
from triathlon_ros.errors import NoFrame
from triathlon_ros.evaluation.expectations import Entry, Tolerance
from triathlon_ros.evaluation.replay import MAX_ENTRIES, Judge, Recorder
from triathlon_ros.frames.transforms import about_axis, to_quaternion

BAG = FIXTURES / 'discs'


@pytest.fixture
def replay(cli, small_tasks, tmp_path, monkeypatch):
    """In a folder that has the task scene.safetensors."""
    shutil.copy(small_tasks / 'scene.safetensors', tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(*words, bag=BAG):
        code, out, errors = cli('replay', bag, '--device', 'cpu', *words)
        return code, out + errors

    return run


@pytest.fixture
def check(replay):
    def run(text, *words, bag=BAG, tasks='scene.safetensors'):
        Path('e.yaml').write_text(f'options: --tasks {tasks}\n{text}')
        return replay('--expect', 'e.yaml', *words, bag=bag)

    return run


@pytest.fixture(scope='module')
def labels(small_tasks):
    """The one that the scene task gives, and then its others."""
    return Toolbox(small_tasks / 'scene.safetensors', 'cpu').tasks['scene'].info.labels


def test_a_written_file_asks_the_same_questions_from_any_folder(replay, small_tasks, tmp_path):
    shutil.copy(small_tasks / 'object.safetensors', 'my parts.safetensors')
    asked = '--tasks', 'scene.safetensors', 'my parts.safetensors', '--every', 2, '--no-check-depth'
    assert replay(*asked, '--box', '8,8,40,30', '--write', 'test/e.yaml')[0] == 0
    assert yaml.safe_load(Path('test/e.yaml').read_text())['options'] == (
        "--tasks ../scene.safetensors '../my parts.safetensors' --every=2 "
        '--box=8.0,8.0,40.0,30.0 --no-check-depth'
    )
    code, said = replay('--expect', tmp_path / 'test/e.yaml')
    assert code == 0 and '4 answers are as expected' in said
    assert '6 answers' in replay('--expect', 'test/e.yaml', '--every', 1)[1]


def test_an_edited_file_is_replaced_only_by_force_and_can_keep_its_settings(check, replay):
    check('tolerance: {metres: 0.5}\nexpect: [{task: scene, status: NO_FRAME}]')
    edited, again = Path('e.yaml').read_text(), ('--expect', 'e.yaml', '--write', 'e.yaml')
    code, said = replay(*again)
    assert code == 1 and '--force' in said and Path('e.yaml').read_text() == edited
    assert replay(*again, '--force')[0] == replay('--expect', 'e.yaml')[0] == 0
    assert 'metres: 0.5' in Path('e.yaml').read_text()


def test_a_difference_names_its_line_and_frame(check, labels):
    right, wrong = labels[:2]
    assert check(f'expect:\n- {{task: scene, label: {right.upper()}}}')[0] == 0
    code, said = check(f'expect:\n- task: scene\n- {{task: scene, frames: 2-3, label: {wrong}}}')
    assert code == 1
    assert 'e.yaml:4: scene differs in 2 of 2 frames. In frame 2:' in said
    assert f'the label is {right}, not {wrong}' in said


def test_keywords_may_be_typed_in_any_case(check):
    code, said = check('expect: [{task: Scene, frames: All, status: ok}]')
    assert code == 0 and '4 answers are as expected' in said


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('', 'missing required field `expect`'),
        ('expect: []', 'e.yaml:2: Expected `array` of length >= 1'),
        ('expect:\n- task: scene\n- {task: scene, lable: a}', ':4: Object contains unknown field'),
        ('expect:\n- task: scene\n  label:', 'e.yaml:4: Expected `int | str`, got `null`'),
        ('expect: [{task: scene}]\nexpect: [{task: scene}]', 'line 3 gives expect again'),
        ('expect: [{task: scene', "can't be read"),
        ('expect: [{task: object}]', "'object' isn't run"),
        ('expect: [{task: scene, label: garage, optional: true}]', "no label 'garage'"),
        ('expect: [{task: scene, count: 0}]', 'gives no detections'),
        ('expect: [{task: scene, position: [0, 0, 1]}]', 'there is no position'),
        ('expect: [{task: scene, position: [0, 0, .nan]}]', 'expect[0].position[2]'),
        ('expect: [{task: scene, orientation: [0, 0, 0, 0]}]', 'unit quaternion'),
        ('expect: [{task: scene, frames: 3-1}]', 'neither a number nor a range'),
        ('expect: [{task: scene, frames: 010}]', 'frames is 10, but'),
        ('expect: [{task: scene, status: fine}]', 'none of OK, UNRECOGNIZED'),
        ('expect: [{task: scene, frames: 2-4}]', "the bag's last is 3"),
        ('  --every 2\nexpect: [{task: scene, frames: 1}]', '--every skips that'),
        ('  --evry 2\nexpect: [{task: scene}]', 'e.yaml:1: unrecognized arguments: --evry'),
        ('bag_frames: 5\nexpect: [{task: scene}]', 'e.yaml:2: the bag has 4 frames, not 5'),
        ('tolerance: {metres: .inf}\nexpect: [{task: scene}]', 'tolerance.metres'),
    ],
)
def test_a_file_that_checks_nothing_or_too_little_fails(check, text, cause):
    code, said = check(text)
    assert code == 1 and cause in said


def test_a_bag_that_is_cut_short_is_no_test(check, replay):
    whole = (BAG / 'discs.mcap').read_bytes()
    Path('cut.mcap').write_bytes(whole[: len(whole) * 2 // 3])
    code, said = check('expect: [{task: scene, frames: 0}]', bag='cut.mcap')
    assert code == 1 and 'incomplete' in said and 'differs' not in said
    code, said = replay('--tasks', 'scene.safetensors', '--write', 'new.yaml', bag='cut.mcap')
    assert code == 1 and 'incomplete' in said and not Path('new.yaml').exists()


def test_a_run_without_answers_is_not_written(replay):
    moments = [wire.camera(frame) for frame in disc_frames()]
    for each in moments:
        del each['depth/image']
    bag = write_bag(Path('bag'), moments)
    code, said = replay('--tasks', 'scene.safetensors', '--write', 'e.yaml', bag=bag)
    assert code == 1 and 'no good run' in said and not Path('e.yaml').exists()


def test_a_pose_is_compared_under_its_mesh_s_symmetries(check, cli, replay):
    pytest.importorskip('embreex')
    from support.scenes import on_table

    # With its origin at a corner, which each symmetry moves.
    block, middle = creation.box(bounds=[(0, 0, 0), (150, 100, 60)]), np.array([0.075, 0.05, 0.03])
    block.export('block.stl')
    assert cli('teach', 'block.stl', '--kind', 'pose', '--out', 'parts.safetensors')[0] == 0
    seen = on_table(block)
    bag = write_bag(Path('bag'), [wire.camera(replace(seen.frame, stamp=START, frame_id='camera'))])

    def said_of(degrees, swings_origin=True):
        rotation = seen.rotation @ about_axis((0, 0, 1), np.radians(degrees))
        origin = seen.origin + swings_origin * (seen.rotation - rotation) @ middle
        pose = {'origin': origin.tolist(), 'orientation': to_quaternion(rotation)}
        entry = json.dumps({'task': 'parts', 'detections': [{'follow_up': pose}]})
        return check(f'expect: [{entry}]', '--find', bag=bag, tasks='parts.safetensors')[1]

    assert 'as expected' in said_of(0) and 'as expected' in said_of(180)
    assert 'the orientation is' in said_of(90)
    assert 'the origin is' in said_of(180, swings_origin=False)


@pytest.fixture(scope='module')
def judge():
    return Judge(Toolbox('tabletop', 'cpu').tasks, Tolerance(score=0.1))


def things(*places, score=0.99):
    found = [Detection('thing', score, Box(0, 0, 9, 9), (x, 0, 1), id=7) for x in places]
    return Answer('tabletop', 'rgbd', 0, '', detections=tuple(found))


def differences(judge, answer, *places, **keys):
    listed = {'detections': [{'position': (x, 0, 1)} for x in places]}
    return list(judge.differences(msgspec.convert({'task': ''} | listed | keys, Entry), answer))


def test_detections_are_paired_as_a_whole_and_each_once(judge):
    # To give the first its nearest would leave none for the second.
    assert not differences(judge, things(0.01, -0.015), 0, 0.025)
    assert differences(judge, things(0), 0, 0) == ['{position: [0.0, 0.0, 1.0]} is missing']
    [extra] = differences(judge, things(0, 0.3), 0)
    assert extra == '{label: thing, position: [0.3, 0.0, 1.0]} is not expected'
    [moved] = differences(judge, things(0.55, 0), 0, 0.5)
    assert '0.050 m away' in moved


def test_with_a_count_only_some_are_listed(judge):
    assert not differences(judge, things(0, 0.3), 0, count='2-3')
    assert differences(judge, things(0, 0.3), 0, count=1) == ['the count is 2, not 1']
    assert differences(judge, things(0, 0.3), 0.6, count=2)


def test_a_borderline_detection_is_let_in_only_by_a_score_tolerance(judge):
    weak = things(0, score=0.52)
    assert not differences(judge, weak)
    assert differences(judge, weak, count=0)
    assert differences(replace(judge, tolerance=Tolerance()), weak)
    assert differences(judge, NoFrame('none'), optional=True)


def recorded(judge, answers, reruns=lambda answer: []):
    recorder = Recorder(judge)
    for frame, answer in enumerate(answers):
        recorder.add(frame, 'tabletop', answer, reruns(answer))
    return list(recorder.entries())


def test_a_long_bag_gives_few_entries_from_all_over_it(judge):
    still = recorded(judge, [things(0.002 * (n % 2)) for n in range(500)] + [things()] * 500)
    assert [each.frames for each in still] == ['0-499', '500-999']
    moving = recorded(judge, [things(0.1 * n) for n in range(1000)])
    assert [each.frames for each in moving] == list(range(0, 1000, 1000 // MAX_ENTRIES))


def test_what_a_rerun_does_not_repeat_is_not_required(judge):
    [entry] = recorded(judge, [things(0, 0.3)], lambda answer: [things(0, 0.6)])
    assert [each.optional for each in entry.detections] == [False, True, True]
    named = Answer('tabletop', 'rgbd', 0, '', (Hypothesis('thing', 0.99),))
    answers = [named, replace(named, stamp=1), named]
    entries = recorded(judge, answers, lambda a: [replace(a, refusal='no' * a.stamp)])
    assert [each.frames for each in entries] == [0, 2]

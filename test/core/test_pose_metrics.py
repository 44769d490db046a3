"""The published measures of a pose, on poses whose errors are known."""

import itertools
import json
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from support.datasets import write_bop
from support.tasks import make_task
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import InMemory, Sample
from triathlon_ros.evaluation.evaluate import evaluate
from triathlon_ros.evaluation.pose_errors import Model
from triathlon_ros.evaluation.predictions import Experiment
from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.frames.transforms import RigidTransform, about_axis, to_quaternion
from triathlon_ros.tasks.answer import Answer, Hypothesis, Pose
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.question import Question

LENS = Intrinsics(1000, 1000, 640, 8)
MIDDLE = np.array([0.1, 0, 0])
CARD = np.array(list(itertools.product((-0.03, 0.03), (-0.04, 0.04), (0,)))) + MIDDLE
TRUTH = RigidTransform(np.eye(3), np.array([0, 0, 1.0]))
HALF_TURN = Symmetry(turns=((0, 0, 1, 0),), translations=((0.2, 0, 0),))


def spun(angle, axis=(0, 0, 1)):
    turn = about_axis(axis, angle)
    return TRUTH.after(RigidTransform(turn, MIDDLE - turn @ MIDDLE))


def shifted(metres):
    return RigidTransform(np.eye(3), np.array([metres, 0, 1]))


def test_a_shift_is_its_own_error():
    card = Model(CARD)
    assert card.diameter == pytest.approx(0.1)
    for measure in (card.add, card.add_s, card.mssd, card.origin_error):
        assert measure(shifted(0.004), TRUTH) == pytest.approx(0.004)
    assert card.mspd(shifted(0.004), TRUTH, LENS) == pytest.approx(4)


@pytest.mark.parametrize(
    ('symmetry', 'pose'),
    [
        (HALF_TURN, spun(math.pi)),
        (Symmetry(axes=((0, 0, 1),), offsets=((0.1, 0, 0),)), spun(1.0)),
        (Symmetry(axes=((0, 0, 1), (1, 0, 0))), spun(2.0, (0, 1, 0))),
    ],
)
def test_a_symmetry_away_from_the_origin_costs_nothing(symmetry, pose):
    assert Model(CARD).mssd(pose, TRUTH) > 0.04
    model = Model(CARD, symmetry)
    assert model.mssd(pose, TRUTH) < 0.001 and model.origin_error(pose, TRUTH) < 0.001
    assert model.mspd(pose, TRUTH, LENS) < 1


def experiment_of(backbone, said, **settings):
    """An experiment whose questions get these poses in turn, its samples, and the questions."""
    task = make_task(backbone, 'pose', masks=0)
    task = replace(task, surfaces=dict.fromkeys('abc', SimpleNamespace(points=CARD)))
    frame = Frame(np.zeros((16, 1280, 3), np.uint8), np.ones((16, 1280), np.float32), LENS)
    sample = Sample(InMemory(frame), 'a', '', None, TRUTH.rotation, translation=TRUTH.translation)
    questions = []

    def answer(_, asked, earlier):
        label, motion, refusal = said[len(questions)]
        questions.extend(asked)
        origin = motion and tuple(motion.translation)
        pose = Pose(to_quaternion((motion or TRUTH).rotation), 0.1, None, origin, 0.005)
        return [Answer('pose', 'rgb', 0, '', (Hypothesis(label, 0.9),), refusal, pose)]

    toolbox = SimpleNamespace(tasks={'pose': task}, answer=answer)
    experiment = Experiment(toolbox, Question('pose'), offers_depth=True, **settings)
    return experiment, [sample] * len(said), questions


def test_refused_unfitted_and_mislabelled_answers_are_misses(backbone):
    said = [('a', shifted(0.004), ''), ('a', shifted(0.022), ''), ('a', TRUTH, 'unsure')]
    experiment, samples, _ = experiment_of(backbone, [*said, ('a', None, ''), ('b', TRUTH, '')])
    summary = evaluate(experiment, samples).summary
    expected = {
        'add_recall': 20,
        'add_recall_with_refused': 40,
        'add_auc': (96 + 78) / 5,
        'mssd_recall': (100 + 60) / 5,
        'mspd_recall': (100 + 80) / 5,  # 22 pixels are 11 at a width of 640
        'ok_poses': 3,
        'ok_poses_wrong': 66.67,
        'position_error_coverage': 50,
        'orientation_error_coverage': 100,
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ('settings', 'add', 'mssd'),
    [({}, 0, 0), ({'symmetric': ['A']}, 100, 0), ({'symmetries': {'a': HALF_TURN}}, 100, 100)],
)
def test_only_symmetric_objects_get_add_s(backbone, settings, add, mssd):
    experiment, samples, _ = experiment_of(backbone, [('a', spun(math.pi), '')], **settings)
    summary = evaluate(experiment, samples).summary
    assert (summary['add_recall'], summary['mssd_recall']) == (add, mssd)


def test_questions_ask_for_the_true_label_or_for_an_absent_one(backbone):
    experiment, samples, questions = experiment_of(backbone, [('a', TRUTH, '')])
    evaluate(replace(experiment, label='true'), samples)
    assert questions[0].label == 'a'
    experiment, samples, questions = experiment_of(
        backbone, [('c', TRUTH, '')] + [('a', None, 'no')] * 3
    )
    samples[0] = replace(samples[0], label='b')
    assert evaluate(replace(experiment, label='absent'), samples).summary['absent_refused'] == 75
    assert {question.label for question in questions} == {'c'}


def test_half_hidden_objects_can_be_kept(tmp_path):
    path = write_bop(tmp_path) / 'test/000001/scene_gt_info.json'
    info = json.loads(path.read_text())
    info['0'][0]['visib_fract'] = 0.6
    path.write_text(json.dumps(info))
    assert len(read_dataset(tmp_path, 'pose').test) == 3
    assert len(read_dataset(tmp_path, 'pose', min_visible=0.5).test) == 4

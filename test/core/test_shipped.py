"""Guards against a change that spoils the shipped tasks. docs/tasks.md has the full figures."""

from dataclasses import replace

import numpy as np
import pytest

from support.pictures import make_frame
from triathlon_ros import Box, Frame, Intrinsics, Question, Toolbox
from triathlon_ros.datasets import read_dataset
from triathlon_ros.evaluation.evaluate import evaluate
from triathlon_ros.evaluation.predictions import Experiment
from triathlon_ros.tasks.catalog import SHIPPED_FOLDER
from triathlon_ros.tasks.task import MODALITIES


@pytest.fixture(scope='module')
def toolbox():
    return Toolbox(device='cpu')


def test_each_kind_has_its_default_and_all_are_small(toolbox):
    assert toolbox.defaults == {kind: kind for kind in ('object', 'pose', 'scene', 'detect')}
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.iterdir()) < 32e6


def test_each_says_whose_data_it_learned_from_and_on_what_terms(toolbox):
    assert all(task.info.origin and task.info.terms for task in toolbox.tasks.values())


def test_int8_is_a_default_only_where_validation_allowed_it(toolbox):
    for task in toolbox.tasks.values():
        for modality, loss in task.info.int8_loss.items():
            assert (MODALITIES[modality][-1] in task.info.int8_streams) == (loss <= 0.5)
    assert toolbox.tasks['object'].info.int8_streams


@pytest.mark.parametrize('name', ['object', 'scene', 'detect'])
def test_the_rgbd_tasks_answer_without_depth(toolbox, name):
    assert toolbox.ask(name, replace(make_frame(), depth=None)).modality == 'hallucinated'


def test_imagenet_knows_a_real_cat(toolbox):
    skimage_data = pytest.importorskip('skimage.data')
    answer = toolbox.classify_object(Frame(skimage_data.chelsea()), task='imagenet')
    assert answer.label in ('tabby', 'tiger cat', 'Egyptian cat')


@pytest.mark.parametrize('name', ['object', 'pose', 'scene', 'imagenet'])
@pytest.mark.parametrize(('level', 'noise'), [(0, 0), (255, 0), (12, 10), (128, 80)])
def test_a_useless_picture_is_never_a_confident_answer(toolbox, name, level, noise):
    color = np.random.default_rng(0).normal(level, noise, (480, 640, 3)).clip(0, 255)
    frame = replace(make_frame(size=(640, 480)), color=color.astype(np.uint8))
    answer = toolbox.ask(name, frame)
    assert not answer.recognized or answer.hypotheses[0].score < 0.5


@pytest.mark.parametrize(
    ('name', 'folder', 'step', 'least'),
    [('scene', 'nyuv2', 3, 65), ('object', 'nyuv2', 9, 70), ('pose', 'linemod_crops', 3, 97)],
)
def test_accuracy_on_part_of_the_test_split(toolbox, data, name, folder, step, least):
    samples = read_dataset(data / folder, name).test[::step]
    summary = evaluate(Experiment(toolbox, Question(name)), samples).summary
    assert summary['accuracy'] >= least and summary['ok_share'] >= 55
    assert summary['ok_right'] >= min(least + 12, 97)


def test_detection_on_part_of_the_test_split(toolbox, data):
    pytest.importorskip('pycocotools')
    samples = read_dataset(data / 'nyuv2', 'detect').test[::6]
    summary = evaluate(Experiment(toolbox, Question('detect')), samples).summary
    assert summary['accuracy'] >= 32 and summary['precision'] >= 70


def test_a_mistake_of_colour_alone_never_overrules_a_table_s_depth(toolbox, data):
    frames = [each.source.load() for each in read_dataset(data / 'tabletop', 'detect').train[::2]]
    answers = [toolbox.detect_objects(frame) for frame in frames]
    assert {answer.modality for answer in answers} == {'rgbd'}
    assert {each.label for answer in answers for each in answer.detections} <= {'monitor', 'table'}


def test_a_crowded_desk_is_no_room(toolbox, data):
    samples = read_dataset(data / 'linemod_rgbd', 'detect').test
    answers = [toolbox.classify_scene(each.source.load(False)) for each in samples]
    assert answers and not any(answer.recognized for answer in answers)


@pytest.mark.parametrize('level', [90, 200])
def test_a_bare_wall_holds_nothing(toolbox, level):
    wall = Frame(np.full((480, 640, 3), level, np.uint8), np.full((480, 640), 2.0))
    answer = toolbox.detect_objects(wall)
    assert answer.recognized and answer.detections == ()


def test_pose_refuses_other_objects_in_another_arrangement(toolbox, data):
    samples = read_dataset(data / 'lmo_frames', 'pose').test
    summary = evaluate(Experiment(toolbox, Question('pose')), samples).summary
    assert summary['strangers_refused'] >= 90 and summary['own_refused'] <= 5


def test_without_depth_scene_still_refuses_most_close_ups(toolbox, data):
    crops = read_dataset(data / 'rod_sample', 'object').train[::4]
    answers = [toolbox.classify_scene(crop.source.load(with_depth=False)) for crop in crops]
    assert sum(answer.recognized for answer in answers) < len(answers) / 6


def test_pose_fits_its_own_objects_to_depth_and_a_tennis_ball_is_no_duck(toolbox, data):
    samples = {each.label: each for each in read_dataset(data / 'linemod_rgbd', 'pose').test[::-1]}
    frame = samples['cat'].source.load()
    answer = toolbox.estimate_pose(frame, samples['cat'].box_in(frame))
    assert answer.label == 'cat'
    assert answer.pose.origin == pytest.approx(samples['cat'].translation, abs=0.006)
    for box in (Box(122, 186, 38, 38), Box(203, 82, 53, 42)):
        assert (
            'contradicts duck'
            in toolbox.estimate_pose(samples['driller'].source.load(), box).refusal
        )


def test_object_names_household_things_and_refuses_strangers(toolbox, data):
    samples = [
        s
        for name in ('household', 'strangers')
        for s in read_dataset(data / name, 'object').test[::6]
    ]
    summary = evaluate(Experiment(toolbox, Question('object')), samples).summary
    assert summary['accuracy'] >= 70 and summary['ok_right'] >= 85
    assert summary['strangers_refused'] >= 90


def test_a_chair_of_a_dolls_house_is_no_chair(data):
    boxes = read_dataset(data / 'nyuv2', 'object').test
    chairs = [s for s in boxes if s.label == 'chair' and min(s.box.width, s.box.height) > 130][:8]
    toolbox = Toolbox('object', 'cpu', check_depth=False)

    def labels(shrunk):
        for chair in chairs:
            frame = chair.source.load()
            intrinsics = Intrinsics(519, 519, 320, 240)
            frame = replace(frame, depth=frame.depth / shrunk, intrinsics=intrinsics)
            yield toolbox.classify_object(frame, chair.box_in(frame)).label

    assert [*labels(1)].count('chair') >= 5 and 'chair' not in labels(12)


@pytest.mark.parametrize('name', ['object', 'scene'])
def test_a_page_and_coins_are_no_room_and_no_household_thing(toolbox, name):
    photos = pytest.importorskip('skimage.data')
    for grey in (photos.page(), photos.coins()):
        assert not toolbox.ask(name, Frame(np.dstack([grey] * 3))).recognized

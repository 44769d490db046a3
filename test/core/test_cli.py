import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.datasets import write_bop, write_index
from support.pictures import make_frame, save_frame
from support.table import boat_shot
from support.tasks import make_task, scores
from triathlon_ros import Box, Question, Toolbox
from triathlon_ros.cli.predict import PictureFile
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import InMemory
from triathlon_ros.drawing import AXES, MESH_INK
from triathlon_ros.evaluation import scores as metrics
from triathlon_ros.evaluation.evaluate import evaluate
from triathlon_ros.evaluation.predictions import Experiment
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.task_file import write_task


def test_predict_gives_the_toolbox_s_answer(cli, small_tasks, tmp_path):
    frame, task = make_frame(), small_tasks / 'pose.safetensors'
    save_frame(frame, tmp_path / 'c.png', tmp_path / 'd.png')
    words = 'predict', task, tmp_path / 'c.png', '--depth', tmp_path / 'd.png', '--box', '9,8,70,60'
    assert '--intrinsics' in cli(*words)[2]
    words += '--intrinsics', '128,128,79.5,59.5', '--device', 'cpu'
    printed = json.loads(cli(*words, '--json')[1])
    answer = Toolbox(task, 'cpu').estimate_pose(frame, Box(9, 8, 70, 60))
    assert scores(printed) == scores(answer)
    assert (
        *printed['orientation'],
        *printed['position'],
    ) == answer.pose.orientation + answer.pose.position
    assert 'position (m)' in cli(*words, '--draw', tmp_path / 'drawn.png')[1]
    drawn = np.asarray(Image.open(tmp_path / 'drawn.png'))
    assert all((drawn == ink).all(axis=2).any() for ink in AXES)
    assert 'would replace the input' in cli(*words, '--draw', tmp_path / 'd.png')[2]


def test_predict_answers_a_48_megapixel_photo_in_its_own_pixels(cli, small_tasks, tmp_path):
    color = make_frame().color
    Image.fromarray(color).save(tmp_path / 'small.png')
    Image.fromarray(color).resize((8000, 6000), Image.NEAREST).save(tmp_path / 'large.jpg')

    def orientation(name, box, intrinsics):
        words = '--box', box, '--intrinsics', intrinsics, '--modality', 'rgb', '--json'
        answer = cli('predict', small_tasks / 'pose.safetensors', tmp_path / name, *words)
        return json.loads(answer[1])['orientation']

    large = orientation('large.jpg', '4000,500,3500,3000', '6400,6400,3999.5,2999.5')
    assert abs(np.dot(large, orientation('small.png', '80,10,70,60', '128,128,79.5,59.5'))) > 0.995
    thing = Detection('a', 1, Box(0, 512, 64, 64), None, outline=((0, 512), (63, 575)))
    found = Answer('t', 'rgb', 0, '', (), detections=(thing,))
    (thing,) = PictureFile(tmp_path / 'large.jpg').in_file_pixels(found).detections
    assert thing.box == Box(0, 2000, 250, 250) and thing.outline == ((1, 2001), (248, 2248))


def test_eval_counts_other_labels_as_strangers(cli, backbone, tmp_path):
    write_task(make_task(backbone, 'pose', labels=['Bolt']), tmp_path / 'bolts.safetensors')
    code, out, _ = cli('eval', tmp_path / 'bolts.safetensors', write_bop(tmp_path), '--json')
    report = json.loads(out)
    assert (code, report['samples'], report['strangers']) == (0, 2, 2)
    assert report['median_error_degrees'] > 20 and report['accuracy'] == 0


def test_eval_on_data_of_other_labels_says_so(cli, small_tasks, tmp_path):
    code, _, error = cli('eval', small_tasks / 'scene.safetensors', write_index(tmp_path))
    assert code == 1 and "none of the task's labels" in error


def test_eval_counts_the_frames_that_a_detector_refuses(data):
    toolbox = Toolbox('detect', 'cpu')
    samples = read_dataset(data / 'nyuv2', 'detect').test[::70]
    frames = [each.source.load() for each in samples]
    far = [replace(each, depth=np.full_like(each.depth, 2)) for each in frames]
    samples = [replace(s, source=InMemory(f)) for s, f in zip(samples, far, strict=True)]
    share = metrics.percent([toolbox.detect_objects(each).recognized for each in far])
    assert (
        evaluate(Experiment(toolbox, Question('detect')), samples).summary['ok_share']
        == share
        < 100
    )


def test_inspect_describes_a_task(cli, small_tasks):
    facts = json.loads(cli('inspect', small_tasks / 'scene.safetensors', '--json')[1])
    assert (facts['name'], facts['modality'], facts['labels']) == ('scene', 'rgbd', ['a', 'b', 'c'])
    assert 'and 960 more' in ' '.join(cli('inspect', 'imagenet')[1].split())


@pytest.mark.parametrize(
    ('words', 'cause'),
    [
        (['inspect', 'nothing'], 'shipped task'),
        (['predict', 'imagenet', 'absent.jpg'], 'absent.jpg is missing'),
        (['predict', 'imagenet', __file__], 'image format'),
        (['predict', 'imagenet', 'x.jpg', '--backbone', __file__], 'backbone'),
        (['train', '.', '--kind', 'scene', '--out', 'x.pt'], '.safetensors'),
        (['replay', __file__], 'as a bag'),
        (['benchmark', '--scene-split', 'shifted', '--pose', '.'], 'data of --scene'),
        (['benchmark', '--submit', 'cpus_per_task=8'], 'needs --launcher'),
    ],
)
def test_a_mistake_gets_one_sentence(cli, words, cause):
    code, out, error = cli(*words)
    assert (code, out, error.count('\n')) == (1, '', 1) and cause in error


def test_metrics_worked_out_by_hand():
    correct = np.array([True, True, True, False])
    assert metrics.calibration_error(np.array([0.95, 0.95, 0.25, 0.25]), correct) == 15
    assert metrics.mean_class_accuracy(np.array(list('aaab')), correct)[0] == 50
    assert metrics.interval(0.5, 100) == [40.38, 59.62]


def test_predict_finds_a_mesh_with_no_box(cli, tmp_path):
    pytest.importorskip('embreex')
    frame, box = boat_shot()
    save_frame(frame, tmp_path / 'c.png', tmp_path / 'd.png')
    files = tmp_path / 'c.png', '--depth', tmp_path / 'd.png', '--draw', tmp_path / 'drawn.png'
    words = '--intrinsics', '615,615,319.5,239.5', '--find', '--outlines', '--json'
    (found,) = json.loads(cli('predict', 'tugboat', *files, *words)[1])['detections']
    assert Box(**found['box']).overlap(box) > 0.8 and found['outline'] and found['extent']
    assert found['follow_up']['status'] == 'OK' and found['follow_up']['origin']
    assert (np.asarray(Image.open(tmp_path / 'drawn.png')) == MESH_INK).all(axis=2).sum() > 100

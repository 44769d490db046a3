import json
from dataclasses import replace

import msgspec
import pytest
import torch

from support.datasets import write_bop, write_coco, write_index
from support.pictures import make_frame
from triathlon_ros import Toolbox
from triathlon_ros.datasets import meshes, read_dataset
from triathlon_ros.errors import BadInput
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.recipe import Teacher, load_recipe
from triathlon_ros.training.train import train


def stop(report):
    raise KeyboardInterrupt


def test_a_new_task_learns_and_leaves_the_others_bit_identical(cli, recipe, small_tasks, tmp_path):
    toolbox, frame, out = Toolbox(small_tasks, 'cpu'), make_frame(), tmp_path / 'new.safetensors'
    before = [toolbox.ask(name, frame) for name in toolbox.tasks]
    data = write_index(tmp_path / 'data', each=14)
    words = 'train', data, '--kind', 'scene', '--out', out, '--recipe', recipe, '--epochs', 18
    code, _, progress = cli(*words)
    assert code == 0 and 'epoch 18/18' in progress and 'mask bits flipped' in progress
    # Stripes that are metres deep and a few pixels wide count as noise.
    unchecked = 'eval', out, data, '--no-check-depth', '--json'
    for modality in ('rgbd', 'rgb', 'depth'):
        report = json.loads(cli(*unchecked, '--modality', modality)[1])
        assert (report['samples'], report['accuracy']) == (4, 100)
    rows = (data / 'index.csv').read_text().replace(',train,', ',test,')
    (data / 'all.csv').write_text(rows)
    _, printed, notes = cli('eval', out, data / 'all.csv', '--json')
    assert json.loads(printed)['samples'] == 4 and '24 samples that the task has learned' in notes
    assert 2.9e6 < out.stat().st_size < 3.1e6
    assert 'exists' in cli(*words)[2]
    toolbox.load(out)
    assert [toolbox.ask(answer.task, frame) for answer in before] == before


@pytest.mark.parametrize(
    ('kind', 'write', 'method', 'modality'),
    [
        ('object', write_coco, 'piggyback', 'depth'),
        ('pose', write_bop, 'frozen', 'rgbd'),
        ('pose', write_bop, 'bat', 'rgb'),
    ],
)
def test_each_kind_trains_and_answers(cli, recipe, tmp_path, kind, write, method, modality):
    out, choices = tmp_path / 'task.safetensors', ['--method', method, '--modality', modality]
    assert (
        cli('train', write(tmp_path), '--kind', kind, '--out', out, '--recipe', recipe, *choices)[0]
        == 0
    )
    answer = Toolbox(out, 'cpu').ask('task', make_frame())
    assert (answer.modality, len(answer.hypotheses)) == (modality, 2)
    assert (answer.pose is not None) == (kind == 'pose')


@pytest.mark.parametrize('each', [14, 110])
def test_a_task_of_any_size_refuses_the_unfamiliar(cli, recipe, tmp_path, each):
    data, out = write_index(tmp_path / 'data', each), tmp_path / 'new.safetensors'
    choices = '--kind', 'scene', '--method', 'frozen', '--modality', 'rgb', '--recipe', recipe
    assert cli('train', data, '--out', out, *choices)[0] == 0
    toolbox = Toolbox(out, 'cpu')
    own = [toolbox.ask('new', s.source.load(False)) for s in read_dataset(data, 'scene').test]
    assert not any('unlike anything' in answer.refusal for answer in own)
    assert 'unlike anything' in toolbox.ask('new', make_frame()).refusal


@pytest.mark.parametrize('way', [{'views': 2}, {}], ids=['views', 'maps'])
def test_a_resumed_run_gives_the_same_bytes_and_another_seed_does_not(
    backbone, recipe, tmp_path, way
):
    dataset = read_dataset(write_index(tmp_path), 'scene')
    settings = load_recipe(str(recipe), 'scene', 'rgb', 'bat')
    teacher = Teacher(model='facebook/dinov2-small', size=(56, 42), weight=1, **way)
    job = TrainingJob(
        dataset, 'scene', 'bat', 'rgb', msgspec.structs.replace(settings, teacher=teacher)
    )
    whole, resumed, other = (tmp_path / f'{name}.safetensors' for name in 'abc')
    train(job, backbone, whole, 'cpu')
    with pytest.raises(KeyboardInterrupt):
        train(job, backbone, resumed, 'cpu', stop)
    with pytest.raises(BadInput, match='other settings'):
        train(replace(job, seed=1), backbone, resumed, 'cpu')
    reports = []
    train(job, backbone, resumed, 'cpu', reports.append)
    assert [report.epoch for report in reports] == [2]
    assert resumed.read_bytes() == whole.read_bytes()
    assert not list(tmp_path.glob('*.checkpoint'))
    train(replace(job, seed=1), backbone, other, 'cpu')
    assert (read_task(other).heads['rgb'].weight != read_task(whole).heads['rgb'].weight).any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason='there is no GPU')
def test_training_on_a_gpu_serves_on_a_cpu(cli, recipe, tmp_path):
    data, out = write_index(tmp_path, each=14), tmp_path / 'task.safetensors'
    cli(
        'train',
        data,
        '--kind',
        'scene',
        '--out',
        out,
        '--recipe',
        recipe,
        '--epochs',
        20,
        '--device',
        'cuda',
    )
    assert (
        json.loads(cli('eval', out, data, '--device', 'cpu', '--no-check-depth', '--json')[1])[
            'accuracy'
        ]
        == 100
    )


def test_a_recipe_that_lists_depth_first_trains_the_same_streams(recipe, tmp_path):
    settings = load_recipe(str(recipe), 'scene', 'rgbd', 'bat')
    backwards = msgspec.structs.replace(settings, inputs=dict(reversed(settings.inputs.items())))
    job = TrainingJob(
        read_dataset(write_index(tmp_path), 'scene'), 'scene', 'bat', 'rgbd', backwards
    )
    assert list(job.inputs) == ['rgb', 'depth']


@pytest.mark.parametrize(('choice', 'modality'), [([], 'rgb'), (['--modality', 'rgbd'], 'rgbd')])
def test_a_mesh_alone_trains_a_pose(cli, recipe, tmp_path, monkeypatch, choice, modality):
    pytest.importorskip('embreex')
    from triathlon_ros.rendering.tugboat import tugboat

    monkeypatch.setattr(meshes, 'TRAINING_VIEWS', 24)
    monkeypatch.setattr(meshes, 'TEST_VIEWS', 5)
    tugboat().export(tmp_path / 'boat.stl')
    out = tmp_path / 'task.safetensors'
    code, _, said = cli(
        'train', tmp_path, '--kind', 'pose', '--out', out, '--recipe', recipe, *choice
    )
    assert code == 0 and 'read as mm' in said and [*read_task(out).surfaces] == ['boat']
    report = json.loads(cli('eval', out, tmp_path, '--json')[1])
    assert (report['samples'], report['modality'], [*report['by_label']]) == (5, modality, ['boat'])


@pytest.mark.parametrize('kind', ['scene', 'object'])
def test_whole_pictures_of_one_label_make_no_task(cli, recipe, tmp_path, kind):
    index, out = write_index(tmp_path) / 'index.csv', tmp_path / 'task.safetensors'
    index.write_text(index.read_text().replace(',down,', ',across,'))
    code, _, error = cli('train', tmp_path, '--kind', kind, '--out', out, '--recipe', recipe)
    assert code == 1 and "the one label 'across'" in error and not out.exists()


def test_boxes_of_one_label_do(cli, recipe, tmp_path):
    file, out = write_coco(tmp_path) / 'boxes_train.json', tmp_path / 'task.safetensors'
    file.write_text(file.read_text().replace('"category_id": 2', '"category_id": 1'))
    choices = '--recipe', recipe, '--method', 'frozen', '--modality', 'rgb'
    assert cli('train', tmp_path, '--kind', 'object', '--out', out, *choices)[0] == 0
    assert read_task(out).info.labels == ('cup',)

import json
from dataclasses import replace

import numpy as np
import pytest

from support.datasets import write_bop, write_index
from support.pictures import make_frame
from triathlon_ros import Toolbox
from triathlon_ros.datasets import read_dataset
from triathlon_ros.evaluation.scores import paired_lead
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.train import train


def test_added_to_a_finished_task_it_learns_and_changes_no_other_answer(cli, recipe, tmp_path):
    data, old, new = write_index(tmp_path, each=42), *(tmp_path / f'{n}.safetensors' for n in 'ab')
    options = '--recipe', recipe, '--epochs', 3
    assert 'int8 loses' in cli('train', data, '--kind', 'scene', '--out', old, *options)[1]
    assert cli('train', data, '--from', old, '--hallucinate', '--out', new)[0] == 0
    assert 1.4e6 < new.stat().st_size - old.stat().st_size < 1.6e6

    toolbox, frame = Toolbox([old, new], 'cpu'), make_frame()
    assert set(toolbox.tasks['b'].int8) == {'rgb', 'depth', 'hallucination'}
    for modality in (None, 'rgb', 'depth'):
        before, after = (toolbox.ask(name, frame, modality=modality) for name in 'ab')
        assert replace(after, task='a', refusal=after.refusal.replace("'b'", "'a'")) == before
    rows = {row['name']: row for row in json.loads(cli('compare', new, data, '--json')[1])}
    assert rows['hallucinated']['accuracy'] == 100 and len(rows) == 4
    assert (
        json.loads(cli('eval', new, data, '--depth-holes', 0.9, '--json')[1])['hallucinated'] == 4
    )
    write_index(tmp_path, each=50)
    again = cli('train', data, '--from', old, '--hallucinate', '--out', new, '--force')
    assert 'is not the data' in again[2]
    assert 'must be trained with --hallucinate' in cli('compare', old, data)[2]


def test_a_pose_learns_it_too_and_resumes_in_its_second_stage(backbone, recipe, tmp_path):
    settings = load_recipe(str(recipe), 'pose', 'rgbd', 'lora')
    job = TrainingJob(read_dataset(write_bop(tmp_path), 'pose'), 'pose', 'lora', 'rgbd', settings)
    job, out, reports = replace(job, hallucinate=True), tmp_path / 'task.safetensors', []

    def stop_in_the_second_stage(report):
        if report.stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(job, backbone, out, 'cpu', stop_in_the_second_stage)
    train(job, backbone, out, 'cpu', reports.append)
    assert [(report.stage, report.epoch) for report in reports] == [('hallucination', 2)]
    assert not list(tmp_path.glob('*.checkpoint'))
    answer = Toolbox(out, 'cpu').ask('task', replace(make_frame(), depth=None))
    assert answer.modality == 'hallucinated' and answer.pose.position is None

    def flat(stream):
        return np.concatenate([t.ravel() for n, t in sorted(stream.items()) if 'down' in n[-4:]])

    streams = {name: flat(stream) for name, stream in read_task(out).streams.items()}
    assert np.corrcoef(streams['hallucination'], streams['depth'])[0, 1] > 0.9


@pytest.mark.parametrize(
    ('words', 'cause'),
    [
        (['--kind', 'scene', '--hallucinate', '--modality', 'rgb'], 'colour and depth'),
        (['--kind', 'scene', '--hallucinate', '--method', 'frozen'], 'adapts nothing'),
        (['--from', 'scene'], 'pass --hallucinate'),
        (['--from', 'pose', '--hallucinate'], 'needs rgbd'),
        (['--from', 'scene', '--hallucinate', '--method', 'lora'], 'leave out --method'),
        (['--from', 'scene', '--hallucinate'], "differ in the label 'across'"),
    ],
)
def test_what_can_t_hallucinate_is_refused_before_training(cli, tmp_path, words, cause):
    code, _, error = cli(
        'train', write_index(tmp_path), '--out', tmp_path / 'a.safetensors', *words
    )
    assert code == 1 and cause in error


def test_a_paired_interval_widens_when_the_differences_come_in_groups():
    correct, other = np.arange(100) < 60, np.arange(100) < 40
    apart, grouped = (paired_lead(correct, other, np.arange(100) // size) for size in (1, 10))
    assert apart == {
        'points': 20,
        'interval': [pytest.approx(12.1, abs=0.1), pytest.approx(27.9, abs=0.1)],
    }
    assert grouped['interval'][0] < 0

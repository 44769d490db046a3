import csv
import gzip
import json
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import mean

import msgspec
import pytest
import torch
import yaml

from support.bags import FIXTURES
from support.datasets import write_bop, write_index
from triathlon_ros import __version__
from triathlon_ros.benchmark import execution
from triathlon_ros.benchmark.report import PooledRuns
from triathlon_ros.benchmark.runs import RunMetrics, begun_runs, resplit
from triathlon_ros.benchmark.scores import Accuracy, score_table
from triathlon_ros.datasets import read_dataset
from triathlon_ros.methods import method_class, method_names
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training import job
from triathlon_ros.training.recipe import Recipe, load_recipe


@pytest.fixture
def grid(recipe, tmp_path):
    index = write_index(tmp_path / 'rooms <b>')
    return (
        'benchmark',
        '--scene',
        index,
        '--recipe',
        recipe,
        '--out',
        tmp_path / 'runs',
        '--settings',
        'rgb',
    )


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_killed_grid_resumes_and_reports(cli, grid, tmp_path, monkeypatch):
    words = *grid, '--pose', write_bop(tmp_path / 'bop'), '--methods', 'frozen', 'bat'
    train, out = execution.train, tmp_path / 'runs'

    def killed_in_the_first_bat_run(job, backbone, file, device, log, quiet):
        def log_then_die(report):
            log(report)
            if job.method == 'bat':
                raise KeyboardInterrupt

        return train(job, backbone, file, device, log_then_die, quiet)

    with monkeypatch.context() as patch:
        patch.setattr(execution, 'train', killed_in_the_first_bat_run)
        assert cli(*words)[0] == 130
    # As releases up to 0.4.0 left it.
    checkpoint = out / 'scene-rgb-bat-seed0/task.safetensors.checkpoint'
    saved = torch.load(checkpoint, weights_only=True)
    released = {key: saved.get(key) for key in ('epochs_done', 'loop', 'teacher')}
    torch.save({'fingerprint': 'of the names of the files', **released}, checkpoint)
    code, _, log = cli(*words)
    assert code == 0 and '3 runs to do' in log
    assert 'scene-rgb-bat-seed0: epoch 2/2' in log and 'scene-rgb-bat-seed0: epoch 1/2' not in log
    assert '0 runs to do' in cli(*words)[2]

    rows = table(out / 'accuracies.csv')
    assert [(row['method'], row['overhead']) for row in rows[::2]] == [
        ('bat', '0.0321'),
        ('frozen', '0.0'),
    ]
    scores = json.loads(cli('score', out / 'accuracies.csv', '--json')[1])
    assert [row['note'] for row in table(out / 'scores.csv')] == [row['note'] for row in scores]
    page = (out / 'report.html').read_text()
    assert (
        'rooms &lt;b&gt;' in page and page.count('src="data:image/png') == page.count('src=') == 7
    )
    events = next((out / 'scene-rgb-bat-seed0/tensorboard').iterdir())
    assert b'mask_bits_flipped' in events.read_bytes()


def test_runs_that_are_not_comparable_never_share_a_folder(cli, grid, recipe):
    assert cli(*grid, '--methods', 'frozen')[0] == 0
    index = grid[2] / 'index.csv'
    for file, old, new, cause in [
        (recipe, 'epochs: 2', 'epochs: 3', 'another recipe'),
        (index, ',test', ',train', 'other data'),
    ]:
        text = file.read_text()
        file.write_text(text.replace(old, new, 1))
        assert cause in cli(*grid, '--methods', 'lora')[2]
        file.write_text(text)
    assert 'with validation data' in cli(*grid, '--no-validation')[2]


@pytest.mark.parametrize(
    'name, method, in_0_4_0',
    [
        ('quick', 'frozen', {'head': {'rate': 2e-3}}),
        ('thesis', 'series', {'adapter': {'rate': 5e-3}}),
        ('default', 'frozen', {'ruined': 0, 'patterns': 0, 'imagined': 0}),
    ],
)
def test_a_folder_of_0_4_0_goes_on_with_the_recipe_that_it_extended(
    cli, grid, recipe, tmp_path, name, method, in_0_4_0
):
    def run(changes, *words):
        recipe.write_text(json.dumps({'extends': name, 'settings': tiny | changes}))
        code, _, log = cli(*grid, '--methods', method, *words)
        assert code == 0
        return log

    tiny = yaml.safe_load(recipe.read_text())['settings']
    run(in_0_4_0)
    config = grid[6] / f'scene-rgb-{method}-seed0/config.json'
    config.write_text(config.read_text().replace(f'"{__version__}"', '"0.4.0"'))
    assert 'the recipe has changed' in run({}, '--seeds', 1)
    assert '0 runs to do' in run({}, '--seeds', 0, 1)
    assert 'the recipe has changed' not in run({}, '--out', tmp_path / 'new')
    begun, resumed, new = (
        config.training['recipe']
        for out in ('runs', 'new')
        for config in begun_runs(tmp_path / out).values()
    )
    assert begun == resumed != new


def test_a_killed_run_resumes_with_the_built_in_recipe_that_it_recorded(
    cli, grid, recipe, monkeypatch
):
    def die(*_):
        raise KeyboardInterrupt

    words = *grid, '--methods', 'frozen', '--recipe'
    with monkeypatch.context() as patch:
        # As a release would that has another `quick`, and lacks one of today's settings.
        plain = job._plain
        patch.setattr(job, '_plain', lambda r: {k: v for k, v in plain(r).items() if k != 'shrink'})
        patch.setattr('torch.utils.tensorboard.SummaryWriter.add_scalar', die)
        assert cli(*words, shutil.copy(recipe, recipe.with_stem('quick')))[0] == 130
    assert 'another recipe' in cli(*words, 'thesis')[2]
    code, _, log = cli(*words, 'quick')
    assert code == 0 and 'the recipe has changed' in log
    assert 'epoch 2/2' in log and 'epoch 1/2' not in log


def test_every_recipe_that_0_4_0_recorded_can_be_read():
    recorded = json.loads(gzip.decompress((FIXTURES / 'run_format_1_recipes.json.gz').read_bytes()))
    assert len(recorded) == 216
    for each in recorded:
        recipe = msgspec.convert(each['recipe'], Recipe)
        assert msgspec.to_builtins(recipe.adapter) == each['recipe']['adapter'], each['run']


def test_quick_has_the_rates_that_validated_best():
    tried = defaultdict(lambda: defaultdict(list))
    for row in table(Path(__file__).parents[2] / 'results/quick/rates.csv'):
        by_rate = tried[row['task'], row['method']]
        by_rate[float(row['rate'])].append(float(row['validation_accuracy']))
    assert len(tried) == 24
    for (task, method), by_rate in tried.items():
        recipe = load_recipe('quick', task, 'rgb', method)
        rate = (recipe.head if method == 'frozen' else recipe.adapter).rate
        assert mean(by_rate[rate]) == max(map(mean, by_rate.values()))
        assert min(by_rate) < rate < max(by_rate)


def test_a_method_that_cannot_be_saved_fails_alone(cli, grid, tmp_path, monkeypatch):
    monkeypatch.delattr(method_class('lora'), 'edits')
    code, _, log = cli(*grid, '--methods', 'lora', 'frozen')
    assert code == 1 and 'edits() gives nothing' in log and 'lora-seed0: epoch' not in log
    assert [row['method'] for row in table(tmp_path / 'runs/accuracies.csv')] == ['frozen']


def test_trials_of_data_that_has_none_are_refused(cli, grid):
    code, _, log = cli(*grid, '--trials', 1, 2)
    assert code == 1 and '--trials chooses' in log


def test_the_real_samples_run_as_downloaded(cli, data, recipe, tmp_path):
    words = 'benchmark', '--recipe', recipe, '--out', tmp_path, '--object', data / 'rod_sample'
    frozen = '--methods', 'frozen', '--settings', 'depth', '--trials', 1, 2
    assert cli(*words, *frozen, '--pose', data / 'linemod_original')[0] == 0
    rows = table(tmp_path / 'accuracies.csv')
    assert [(row['task'], row['trials']) for row in rows] == [('object', '1 2'), ('pose', '1')]
    assert cli(*words, '--methods', 'lora', '--settings', 'depth')[0] == 0
    assert 'other trials' in table(tmp_path / 'scores.csv')[1]['note']


def test_runs_go_through_submitit(cli, grid, tmp_path):
    assert cli(*grid, '--methods', 'frozen', '--seeds', 1, 2, '--launcher', 'processes')[0] == 0
    [row] = table(tmp_path / 'runs/accuracies.csv')
    assert row['runs'] == '2' and len(list((tmp_path / 'runs/logs').glob('*result.pkl'))) == 2


def test_a_bad_test_file_is_named_before_any_training(cli, grid, tmp_path):
    (grid[2] / 'rgb/19.png').unlink()
    assert '19.png is missing' in cli(*grid)[2] and not (tmp_path / 'runs').exists()


def test_a_run_folder_of_format_1_still_reports(cli, tmp_path):
    """The fixture is never remade: folders that users have must open in every later release."""
    shutil.copytree(FIXTURES / 'run_format_1', tmp_path / 'run')
    assert cli('benchmark', '--out', tmp_path)[0] == 0
    [row] = table(tmp_path / 'accuracies.csv')
    assert (row['method'], row['task'], row['samples']) == ('frozen', 'scene', '4')
    assert cli('inspect', tmp_path / 'run/task.safetensors')[0] == 0
    # An interrupted run resumes only if its recorded recipe can still be read.
    recorded = json.loads((tmp_path / 'run/config.json').read_text())['training']['recipe']
    read = msgspec.json.decode(msgspec.json.encode(msgspec.convert(recorded, Recipe)))
    assert read.pop('augmentation').items() > recorded.pop('augmentation').items()
    assert read.items() > recorded.items()


@pytest.mark.parametrize('method', method_names())
def test_the_thesis_recipe_is_the_published_one(method):
    scene, rgbd = (
        load_recipe('thesis', *run, method) for run in [('scene', 'rgb'), ('object', 'rgbd')]
    )
    assert [(r.epochs, round(r.epochs * r.cut_rates_after)) for r in (scene, rgbd)] == [
        (30, 20),
        (60, 45),
    ]
    rates = {'piggyback': 1e-4, 'bat': 1e-5, 'bat_simple': 1e-5, 'lora': 1e-5, 'series': 0.005 / 4}
    assert (scene.head.rate, scene.adapter.rate) == (0.005, rates.get(method, 0.005))


def test_the_thesis_s_protocol_learns_every_picture_and_only_in_the_benchmark(cli, grid, recipe):
    assert cli(*grid, '--methods', 'frozen', '--no-validation', '--scene-split', 'random')[0] == 0
    info = read_task(grid[6] / 'scene-rgb-frozen-seed0/task.safetensors').info
    assert info.training['samples'] == len(read_dataset(grid[2], 'scene').train)
    assert 'Nothing was held out' in info.description
    assert 'split is random' in (grid[6] / 'report.html').read_text()
    assert 'with --scene-split random' in cli(*grid, '--no-validation')[2]
    assert 'with --no-validation' in cli(*grid, '--scene-split', 'random')[2]
    recipe.write_text(recipe.read_text().replace('validation_share: 0.25', 'validation_share: 0'))
    words = grid[2], '--kind', 'scene', '--recipe', recipe, '--out', grid[6] / 'a.safetensors'
    assert 'holds nothing out' in cli('train', *words)[2]


def test_nyuv2_s_split_shifted_by_one_puts_rooms_on_both_sides(data):
    official = read_dataset(data / 'nyuv2', 'scene')
    for split, rooms in (('official', 0), ('shifted', 220)):
        cut = resplit(official, split)
        assert len({s.group for s in cut.train} & {s.group for s in cut.test}) == rooms
        assert len(cut.train) + len(cut.test) == 1449


def test_frames_with_gaps_in_their_numbers_are_not_shifted(cli, grid):
    index = grid[2] / 'index.csv'
    header, *rows = index.read_text().splitlines()
    index.write_text('\n'.join([header, *rows[::2]]))
    code, _, log = cli(*grid, '--scene-split', 'shifted')
    assert code == 1 and 'have gaps' in log and not grid[6].exists()


def test_three_seeds_are_as_unsure_as_student_s_t_says():
    rest = {'overhead': 0, 'bytes': 0, 'labels': [], 'confusion': [], 'pose_curve': []}
    runs = [RunMetrics(summary={'accuracy': a, 'samples': 10**9}, **rest) for a in (49, 50, 51)]
    assert PooledRuns('bat', 'rgb', 'scene', runs, [1]).noise == pytest.approx(2.484, abs=0.01)


def test_a_score_over_a_lead_within_the_noise_is_left_out():
    def linear(noise):
        accuracies = {'frozen': 50, 'finetune': 54, 'bat': 52}.items()
        return score_table([Accuracy(m, 'rgb', 'scene', a, 0, noise) for m, a in accuracies])[-1]

    assert linear(2).linear == 500
    assert linear(3).linear is None and 'within the noise' in linear(3).note


def test_a_score_over_an_error_within_the_noise_is_left_out():
    def scores(noise):
        return score_table([Accuracy('finetune', 'rgb', 'pose', 97, 1, noise)])[0]

    assert scores(2).decathlon == 250
    assert scores(3).revised_decathlon is None and 'error on pose is within' in scores(3).note

"""Several data sets at once, of which only some have depth."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest

from support.datasets import shape_frame, write_index
from support.pictures import make_frame
from triathlon_ros import Box, Frame, Question, Toolbox
from triathlon_ros.datasets import read_dataset, read_strangers
from triathlon_ros.datasets.sample import InMemory, Part, Sample
from triathlon_ros.errors import BadData, MissingDepth
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.augmentation import Backgrounds, TrainingView, restaged
from triathlon_ros.training.examples import ExampleSet, shuffled


def spotted(seed, ink):
    rng, color = np.random.default_rng(seed), np.full((64, 64, 3), 200, np.uint8)
    for x, y in rng.integers(64, size=(14, 2)).tolist():
        cv2.circle(color, (x, y), 5, ink, -1)
    return color


def write_photos(folder, inks):
    for label, ink in inks.items():
        (folder / label).mkdir(parents=True)
        for seed in range(12):
            cv2.imwrite(str(folder / label / f'{seed}.png'), spotted(seed, ink)[..., ::-1])
    return folder


@pytest.fixture
def listed(tmp_path):
    write_index(tmp_path / 'stripes', each=14)
    write_photos(tmp_path / 'spots', {'Red one': (200, 0, 0), 'green': (0, 160, 0), 'x': (0, 0, 0)})
    (path := tmp_path / 'both.yaml').write_text("""
origin: drawn for a test
sets:
  - {path: stripes, repeat: 2}
  - {path: spots, rename: {red*: spots}, unknown: [Green], leave_out: ['*']}
sizes: {Spots: [0.05, 0.3]}
""")
    return path


def test_a_set_that_is_listed_twice_counts_once(listed, tmp_path):
    (tmp_path / 'link').symlink_to('stripes')
    shutil.copytree(tmp_path / 'stripes', tmp_path / 'copy')
    listed.write_text('sets: [stripes, ./stripes/, link, copy]')
    once, mixed = (read_dataset(path, 'object') for path in (tmp_path / 'stripes', listed))
    assert (len(mixed.train), len(mixed.test)) == (len(once.train), len(once.test)) == (24, 4)
    assert any('84 samples that are listed twice' in note for note in mixed.notes())


def test_sets_that_share_only_their_files_names_both_count(tmp_path):
    for folder, ink in {'a': (200, 0, 0), 'b': (0, 0, 200)}.items():
        write_photos(tmp_path / folder, {'spots': ink})
    (path := tmp_path / 'both.yaml').write_text('sets: [a, b]')
    assert len(read_dataset(path, 'object').train) == 24


def test_a_list_renames_and_leaves_out_labels(listed):
    dataset = read_dataset(listed, 'object')
    counts = Counter(sample.label for sample in dataset.train)
    assert counts == {'across': 12, 'down': 12, 'spots': 12, '': 12} and len(dataset.test) == 4
    assert dataset.sizes == {'spots': (0.05, 0.3)}


@pytest.mark.parametrize(
    ('old', 'new', 'message'),
    [
        ('Green', 'blue', "names 'blue', but"),
        ('repeat', 'repeats', 'unknown field `repeats`'),
        ('repeat: 2', 'repeat: 2, repeat: 3', 'gives repeat again'),
        ('[0.05, 0.3]', '[50, 300]', 'in metres'),
        ('{Spots', '{dots', "'dots' under sizes"),
        ('path: stripes', 'path: both.yaml', 'a list itself'),
        ('path: stripes', 'path: gone', 'gone does not exist'),
    ],
)
def test_a_mistake_in_a_list_is_named(listed, old, new, message):
    listed.write_text(listed.read_text().replace(old, new))
    with pytest.raises(BadData, match=message):
        read_dataset(listed, 'object')


def test_a_list_may_leave_out_its_brackets_and_strangers_their_labels(listed, tmp_path):
    listed.write_text('sets: [stripes, {path: spots, unknown: green, leave_out: x, repeat: 1e1}]')
    labels = {sample.label for sample in read_dataset(listed, 'object').train}
    assert labels == {'across', 'down', 'Red one', ''}
    assert len(read_strangers(tmp_path / 'spots/x').train) == 12


def test_labels_without_depth_are_answered_with_and_without_it(cli, recipe, listed, tmp_path):
    out = tmp_path / 'new.safetensors'
    choices = '--recipe', recipe, '--method', 'frozen', '--epochs', 14, '--terms', 'free'
    assert cli('train', listed, '--kind', 'object', '--out', out, *choices)[0] == 0
    task, toolbox = read_task(out), Toolbox(out, 'cpu', check_depth=False)
    assert (task.info.labels, task.format_version) == (('across', 'down', 'spots'), 4)
    facts = json.loads(cli('inspect', out, '--json')[1])
    assert (facts['origin'], facts['terms']) == ('drawn for a test', 'free')

    stripes = shape_frame('down', 99)
    red, green = (replace(stripes, color=spotted(99, ink)) for ink in ((200, 0, 0), (0, 160, 0)))
    red = replace(red, depth=np.full((64, 64), 0.2))
    for frame, label in ((stripes, 'down'), (red, 'spots'), (green, None)):
        with_it, without = (toolbox.ask('new', f) for f in (frame, Frame(frame.color)))
        assert (with_it.modality, without.modality) == ('rgbd', 'hallucinated')
        assert [a.hypotheses[0].label if a.recognized else None for a in (with_it, without)] == [
            label
        ] * 2
    assert toolbox.ask('new', stripes, modality='depth').label == 'down'
    (outcome,) = toolbox.answer(Frame(red.color), [Question('new', modality='rgbd')])
    assert isinstance(outcome, MissingDepth)

    near = replace(red, intrinsics=make_frame(size=(64, 64)).intrinsics)
    assert toolbox.ask('new', near).label == 'spots'
    far = toolbox.ask('new', replace(near, depth=10 * near.depth))
    assert not far.recognized or far.label != 'spots'


def test_folders_and_strangers_on_the_command_line(cli, recipe, tmp_path):
    first = write_photos(tmp_path / 'a', {'red': (200, 0, 0)})
    second = write_photos(tmp_path / 'b', {'Red': (180, 0, 0), 'blue': (0, 0, 200)})
    others, out = write_photos(tmp_path / 'c', {'any': (0, 160, 0)}), tmp_path / 'new.safetensors'
    choices = '--recipe', recipe, '--method', 'frozen', '--strangers', others
    code, _, notes = cli('train', first, second, '--kind', 'object', '--out', out, *choices)
    assert code == 0 and 'blue (12), red (24)' in notes and '12 unknown' in notes


def test_an_epoch_repeats_or_thins_each_set():
    source = InMemory(make_frame())
    samples = [Sample(source, 'a', '', part=Part('', each)) for each in [2.5] * 20 + [0.5] * 20]
    examples = ExampleSet(samples, ['a'], {'rgb': InputSpec((32, 32))})
    keys = [key for batch in shuffled(examples, 3, 6) for key in batch]
    counts = np.bincount([index for _, index in keys], minlength=40)
    assert len({*keys}) == examples.epoch_size == 60
    assert {*counts[:20]} == {2, 3} and {*counts[20:]} == {0, 1}


@pytest.mark.parametrize('seed', range(4))
def test_a_thing_on_white_is_put_on_a_surface_where_the_teacher_expects_it(seed):
    photo = cv2.circle(np.full((300, 400, 3), 255, np.uint8), (100, 150), 60, (200, 0, 0), -1)
    view = TrainingView.of(Sample(InMemory(Frame(photo)), 'a', '', Box(0, 0, 400, 300)), False)
    staged = restaged(view, Backgrounds(), np.random.default_rng(seed))
    assert staged.to_sample @ (*staged.box.center, 1) == pytest.approx((-0.5, 0, 1), abs=0.04)
    assert (staged.frame.color.min(axis=2) > 250).mean() < 0.3


def test_with_no_strangers_given_a_task_learns_to_refuse_real_photos(cli, recipe, tmp_path):
    photos = pytest.importorskip('skimage.data')
    data = write_photos(tmp_path / 'data', {'red': (200, 0, 0), 'blue': (0, 0, 200)})
    others = [Frame(photo()) for photo in (photos.chelsea, photos.astronaut, photos.rocket)]
    settings, scores = recipe.read_text().replace('[32, 32]', '[64, 64]'), {}
    for weight in (0, 0.1):
        recipe.write_text(f'{settings}  imagined: {weight}\n  strangers: 0\n')
        choices = '--recipe', recipe, '--method', 'frozen', '--epochs', 6, '--force'
        out = tmp_path / 'new.safetensors'
        assert cli('train', data, '--kind', 'object', '--out', out, *choices)[0] == 0
        toolbox = Toolbox(out, 'cpu')
        assert toolbox.ask('new', Frame(spotted(99, (200, 0, 0)))).label == 'red'
        scores[weight] = [toolbox.ask('new', frame).hypotheses[0].score for frame in others]
    assert max(scores[0.1]) < 0.5 < max(scores[0])

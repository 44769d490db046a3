import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.datasets import write_bop, write_coco, write_index
from triathlon_ros import Box
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import check_samples
from triathlon_ros.datasets.splits import group_tag, learned_record, split_by_group, unlearned
from triathlon_ros.errors import BadData, TriathlonError
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.tasks.object_model import Symmetry

RESAVED = {
    'semicolons': lambda text: text.replace(',', ';'),
    'tabs': lambda text: text.replace(',', '\t'),
    'spaces': lambda text: text.replace(',', ' , '),
    'excel': lambda text: '\ufeffsep=,\r\n' + text.replace('\n', ',,\r\n') + ',,,,\r\n',
    'title': lambda text: 'My rooms, second try\n\n' + text.replace('\n', '\n\n'),
    'case': lambda text: text.replace('label,split', 'Label,SPLIT').replace('train', 'Train'),
    'one odd label': lambda text: text.replace(',across,', ',Across,', 1),
    'full width': lambda text: text.replace('train', '\uff54rain.'),
    'backslashes': lambda text: text.replace('/', '\\'),
}


@pytest.fixture
def index(tmp_path):
    return write_index(tmp_path) / 'index.csv'


def facts(path):
    dataset = read_dataset(path, 'scene')
    return [
        [(s.source, s.label, s.group) for s in split] for split in (dataset.train, dataset.test)
    ]


@pytest.mark.parametrize(
    ('column', 'typed'), [('split', 'spilt'), ('split', 'subset'), ('group', 'grp')]
)
def test_a_column_that_stands_in_for_a_known_one_is_refused(index, column, typed):
    index.write_text(index.read_text().replace(column, typed, 1))
    with pytest.raises(BadData, match=f"'{typed}', which seems to mean '{column}'"):
        read_dataset(index, 'scene')


def test_an_unread_column_is_mentioned(index):
    index.write_text(index.read_text().replace('group', 'scene_type', 1))
    assert f"the column 'scene_type' of {index} is not read" in read_dataset(index, 'scene').remarks


@pytest.mark.parametrize('how', RESAVED)
def test_an_index_reads_the_same_however_it_was_saved(index, how):
    clean = facts(index.parent)
    index.write_bytes(RESAVED[how](index.read_text()).encode())
    assert facts(index) == clean and [len(split) for split in clean] == [16, 4]


@pytest.mark.parametrize(
    ('old', 'new', 'cause'),
    [
        (',across,train', ',,train', 'line 2: label is empty'),
        (',train', ',maybe', "line 2: split is 'maybe'"),
        (',across,', ',up, down,', 'line 2 has more cells'),
        ('label', 'class', 'columns rgb, label'),
    ],
)
def test_an_ambiguous_index_names_the_line(index, old, new, cause):
    index.write_text(index.read_text().replace(old, new, 1))
    with pytest.raises(BadData, match=cause):
        read_dataset(index, 'scene')


@pytest.mark.parametrize(
    ('damage', 'cause'),
    [
        (lambda path: path.unlink(), 'missing'),
        (lambda path: path.write_bytes(path.read_bytes()[:80]), 'truncated'),
        (lambda path: cv2.imwrite(str(path), np.ones((64, 64), np.uint8)), '16-bit'),
        (lambda path: cv2.imwrite(str(path), np.ones((20, 64), np.uint16)), 'do not match'),
    ],
)
def test_a_bad_file_is_named(index, damage, cause):
    damage(index.parent / 'd/7.png')
    with pytest.raises(TriathlonError, match=f'd/7.png.*{cause}'):
        check_samples(read_dataset(index, 'scene').train, with_depth=True)


def test_coco_keeps_boxes_of_a_useful_size_inside_the_image(tmp_path):
    cup, box, *_ = train = read_dataset(write_coco(tmp_path), 'object').train
    assert (len(train), cup.label, cup.group, len(cup.things)) == (16, 'cup', 'room0', 3)
    assert box.box_in(box.source.load()) == Box(90, 60, 70, 50)


def test_bop_gives_labels_scaled_depth_and_symmetries(tmp_path):
    half_turn = np.diag([1, -1, -1, 1]).ravel().tolist()
    models = {
        1: {'symmetries_continuous': [{'axis': [0, 0, 1], 'offset': [0, 0, 0]}]},
        2: {'symmetries_discrete': [half_turn]},
    }
    dataset = read_dataset(write_bop(tmp_path, models), 'pose')
    assert Counter(sample.label for sample in dataset.train) == {'bolt': 8, 'obj_000002': 8}
    assert dataset.train[0].source.load().depth.max() == pytest.approx(1.5)
    assert dataset.symmetries['bolt'].axes == ((0, 0, 1),)
    assert dataset.symmetries['obj_000002'].turns == ((1, 0, 0, 0),)


def test_t_less_s_symmetries_keep_their_translations(tmp_path):
    half_turn = np.diag([1.0, -1, -1, 1])
    half_turn[2, 3] = 20
    spin = {'axis': [0, 0, 1], 'offset': [5, 0, 0]}
    models = {1: {'symmetries_discrete': [[*half_turn.flat]], 'symmetries_continuous': [spin]}}
    (write_bop(tmp_path, models) / 'models').rename(tmp_path / 'models_cad')
    symmetry = read_dataset(tmp_path, 'pose').symmetries['bolt']
    assert (symmetry.translations, symmetry.offsets) == (((0, 0, 0.02),), ((0.005, 0, 0),))
    assert symmetry.error(about_axis((1, 0, 0), 1), np.eye(3)) == pytest.approx(1)


@pytest.mark.parametrize('axes', [np.eye(3), np.eye(3)[:2], [(0, 0, 1), (0, 1, 1)]])
def test_turns_about_two_axes_are_any_turn(tmp_path, axes):
    spins = [{'axis': np.asarray(axis).tolist()} for axis in axes]
    dataset = read_dataset(write_bop(tmp_path, {1: {'symmetries_continuous': spins}}), 'pose')
    assert dataset.symmetries['bolt'].error(about_axis((1, 2, 3), 2), np.eye(3)) == 0
    assert not Symmetry(axes=((0, 0, 1), (0, 0, -2))).is_any_turn


@pytest.mark.parametrize(
    ('model', 'cause'),
    [
        ({'symmetries_discrete': [np.diag([-1, 1, 1, 1]).ravel().tolist()]}, 'a mirror'),
        ({'symmetries_discrete': [np.diag([2, 1, 1, 1]).ravel().tolist()]}, 'no row-major'),
        ({'symmetries_continuous': [{'axis': [0, 0, 0]}]}, 'length zero'),
    ],
)
def test_a_symmetry_that_is_no_turn_is_refused(tmp_path, model, cause):
    with pytest.raises(BadData, match=f"models_info.json: '1' has .*{cause}"):
        read_dataset(write_bop(tmp_path, {1: model}), 'pose')


def test_bop_counts_hidden_objects_and_other_splits(tmp_path):
    info = write_bop(tmp_path) / 'train/000001/scene_gt_info.json'
    info.write_text(info.read_text().replace('"bbox_obj"', '"visib_fract": 0.5, "bbox_obj"', 3))
    (tmp_path / 'test').rename(tmp_path / 'val')
    hidden, scenes = read_dataset(tmp_path, 'pose').notes()
    assert hidden.startswith('left out 3 objects less than 80% visible: ')
    assert scenes.startswith('left out 2 scenes in neither')


def test_an_index_holds_each_picture_once(index):
    shutil.copy(index.parent / 'rgb/18.png', index.parent / 'copy.png')
    text = index.read_text()
    index.write_text(text + 'copy.png,,across,train,x\nrgb/0.png,,across,train,y\n')
    dataset = read_dataset(index, 'scene')
    assert (len(dataset.train), len(dataset.test)) == (16, 4)
    assert list(dataset.left_out) == ['training copies of test pictures', 'copies of pictures']
    index.write_text(text + 'copy.png,,down,train,x\n')
    with pytest.raises(BadData, match=r'18\.png.*copy\.png.*two labels'):
        read_dataset(index, 'scene')


def test_a_task_is_not_measured_on_pictures_that_it_learned(index):
    training = learned_record(read_dataset(index, 'scene'))
    for name, number in {'a/renamed': 0, 'b/1': 1, 'b/new': 19}.items():
        (copy := index.parent / f'photos/{name}.png').parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(index.parent / f'rgb/{number}.png', copy)
    dataset = unlearned(read_dataset(index.parent / 'photos', 'scene'), training)
    assert [sample.source.color for sample in dataset.test] == [copy]
    assert next(dataset.notes()).startswith('left out 2 samples that the task has learned')
    copy.unlink()
    photos = read_dataset(index.parent / 'photos', 'scene')
    released = {'samples': 1, 'validation_samples': 1, 'validation_groups': [group_tag('b/1.png')]}
    for record in (training, released, learned_record(replace(photos, train=[]), training)):
        with pytest.raises(BadData, match='has learned the pictures'):
            unlearned(photos, record)
    assert len(unlearned(photos, released | {'validation_groups': ['other']}).test) == 2


def test_a_benchmark_s_data_has_the_digest_that_released_run_folders_hold(data):
    digests = [read_dataset(data / 'nyuv2', kind).digest()[:10] for kind in ('scene', 'object')]
    assert digests == ['608a1bb442', 'a4f9b2c25e']


def test_a_benchmark_s_out_is_no_file(cli, index):
    pytest.importorskip('jinja2')
    code, _, error = cli('benchmark', '--scene', index.parent, '--out', index)
    assert code == 1 and 'index.csv is a file' in error
    code, _, error = cli('benchmark', '--out', index.parent / 'caf\udce9')
    assert code == 1 and 'is not UTF-8' in error


def test_an_unknown_layout_lists_the_known_ones(tmp_path):
    with pytest.raises(BadData, match=r'(?s)COCO.*BOP.*index\.csv'):
        read_dataset(tmp_path, 'scene')


@pytest.mark.parametrize(
    ('folder', 'kind', 'sizes'),
    [
        ('nyuv2', 'scene', (795, 654)),
        ('nyuv2', 'object', (4362, 3594)),
        ('linemod_crops', 'pose', (4715, 1175)),
    ],
)
def test_real_data_splits_by_group(data, folder, kind, sizes):
    dataset = read_dataset(data / folder, kind)
    train, validation = split_by_group(dataset.train, 0.15)
    assert (len(dataset.train), len(dataset.test)) == sizes
    assert not {sample.group for sample in train} & {sample.group for sample in validation}
    assert {sample.label for sample in train} == {sample.label for sample in dataset.train}
    assert 0.1 < len(validation) / sizes[0] < 0.2


def test_a_digest_follows_the_content_and_not_the_name(index):
    files = read_dataset(index, 'scene').train[0].source
    moved = replace(files, color=Path(shutil.copy(files.color, index.parent / 'renamed.png')))
    other_depth = replace(files, depth=index.parent / 'd/7.png')
    assert files.digest() == moved.digest() != other_depth.digest()
    assert files.digest(with_depth=False) == other_depth.digest(with_depth=False)

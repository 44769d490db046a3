"""Folders of photos, as people keep them and as `triathlon record` writes them."""

import os
import shutil
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import wire
from support.bags import START, write_bag
from support.pictures import make_frame, save_frame
from triathlon_ros import Box
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.datasets.splits import split_by_group
from triathlon_ros.errors import BadData, BadInput

FRAME = make_frame(size=(64, 48))


def put(folder, *names):
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if 'depth' in name.lower() and name.endswith('.png'):
            save_frame(FRAME, folder / '.scratch.png', path)
        elif name.endswith('_mask.png'):
            Image.fromarray(FRAME.depth > 1).save(path)
        else:
            Image.fromarray(make_frame(sum(name.encode()), (64, 48)).color).save(path, 'PNG')


def test_labels_and_strays(tmp_path):
    cafe = unicodedata.normalize('NFD', 'café cup')
    put(tmp_path, f'{cafe}/IMG_1.JPG', 'Nut/a.Png', 'nut/b.webp', 'Nut/a mask.jpg', 'loose.jpg')
    put(tmp_path, 'Nut/._a.jpg', '__MACOSX/Nut/a.jpg', '.git/x/a.jpg', 'Nut/a_mask.png')
    (tmp_path / 'Nut/Thumbs.db').write_text('x')
    (tmp_path / 'empty').mkdir()
    dataset = read_dataset(tmp_path, 'object')
    samples = dataset.train
    assert {what: [Path(n).name for n in names] for what, names in dataset.left_out.items()} == {
        'folders without pictures': ['empty'],
        'hidden pictures': ['a.jpg', '._a.jpg', 'a.jpg'],
        'pictures that belong to no sample': ['a_mask.png', 'loose.jpg'],
    }
    assert dataset.remarks == ["'nut' is read as the label 'Nut'"]
    assert [(s.label, s.source.color.name) for s in samples] == [
        ('Nut', 'a mask.jpg'),
        ('Nut', 'a.Png'),
        ('café cup', 'IMG_1.JPG'),
        ('Nut', 'b.webp'),
    ]
    assert len({sample.group for sample in samples}) == 4


def test_a_minus_sign_and_a_leading_point_belong_to_the_label(tmp_path):
    labels = {'floor 1', 'floor -1', '1', '-1', '.22 caliber'}
    put(tmp_path, *(f'{label}/{number}.jpg' for number, label in enumerate(sorted(labels))))
    assert {sample.label for sample in read_dataset(tmp_path, 'scene').train} == labels
    rows = [f'{label}/{number}.jpg,{label}' for number, label in enumerate(sorted(labels))]
    (tmp_path / 'index.csv').write_text('\n'.join(['rgb,label', *rows]))
    assert {sample.label for sample in read_dataset(tmp_path, 'scene').train} == labels


def test_washington_s_names_among_ordinary_photos_are_photos(tmp_path):
    crops = (f'apple/apple_1/{name}crop.png' for name in ('a_', 'b_', 'b_depth'))
    put(tmp_path, *crops, 'pear/1.jpg')
    samples = read_dataset(tmp_path, 'object').train
    assert [(s.label, s.source.has_depth) for s in samples] == [
        ('apple', False),
        ('apple', True),
        ('pear', False),
    ]


@pytest.mark.parametrize('name', [b'caf\xe9/1.jpg', b'cup/caf\xe9/1.jpg', b'cup/caf\xe9.jpg'])
def test_a_name_that_is_not_utf_8_is_named(cli, tmp_path, name):
    put(tmp_path, 'a/1.jpg', 'b/1.jpg')
    (path := tmp_path / os.fsdecode(name)).parent.mkdir(parents=True)
    (tmp_path / 'b/1.jpg').rename(path)
    code, _, error = cli('train', tmp_path, '--kind', 'scene', '--out', tmp_path / 'x.safetensors')
    assert code == 1 and r'caf\xe9' in error and 'not UTF-8' in error


@pytest.mark.parametrize(
    ('color', 'depth', 'group'),
    [
        ('1.jpg', '1_depth.png', '1.jpg'),
        ('1-Color.JPG', '1-Depth.png', '1-Color.JPG'),
        ('rgb_1.jpg', 'depth_1.png', 'rgb_1.jpg'),
        ('rgb/1.jpg', 'depth/1.png', '1.jpg'),
        ('monday/color/1.jpg', 'monday/depth/1.png', 'monday'),
    ],
)
def test_depth_is_found_by_its_name_and_a_subfolder_is_a_group(tmp_path, color, depth, group):
    put(tmp_path / 'hall', color, depth)
    (sample,) = read_dataset(tmp_path, 'scene').train
    assert sample.group == f'hall/{group}'
    np.testing.assert_allclose(sample.source.load().depth, FRAME.depth)


def test_a_split_into_train_and_test_is_kept(tmp_path):
    put(tmp_path, 'Train/a/1.jpg', 'val/a/2.jpg', 'test/a/3.jpg')
    dataset = read_dataset(tmp_path, 'scene')
    assert (len(dataset.train), len(dataset.test), dataset.test[0].label) == (2, 1, 'a')


@pytest.mark.parametrize(
    ('names', 'cause'),
    [
        (['a/1.jpg', 'a/2_depth.png'], 'exactly one photo'),
        (['a/1.jpg', 'a/2.HEIC'], 'export it as JPEG'),
        (['train/a/1.jpg', 'b/1.jpg'], 'is in none'),
        (['Training/1.jpg', 'Testing/2.jpg'], 'a subfolder for each label'),
        (['My Dataset/train/cup/1.jpg'], 'holds splits'),
        (['a/train/cup/1.jpg', 'a/test/cup/2.jpg', 'b/train/cup/3.jpg'], 'holds splits'),
        (['train_set/cup/1.jpg', 'train_set/pan/2.jpg', 'holdout/cup/3.jpg'], 'is in none'),
        ([f'{a}_{b}/1.jpg' for a in 'ab' for b in ('train', 'test')], 'arrange them as'),
    ],
)
def test_what_would_lose_a_photo_is_named(tmp_path, names, cause):
    put(tmp_path, *names)
    with pytest.raises(BadData, match=cause):
        read_dataset(tmp_path, 'object')


@pytest.mark.parametrize(
    ('train', 'test'),
    [
        ('seg_train', 'seg_test'),
        ('seg_train/seg_train', 'seg_test/seg_test'),
        ('training_set', 'Test Images'),
        ('train', 'testset'),
        ('FruitTrain2017', 'FruitTest2017'),
    ],
)
def test_splits_with_longer_names_are_splits(tmp_path, train, test):
    put(tmp_path, f'{train}/cup/1.jpg', f'{train}/pan/2.jpg', f'{test}/cup/3.jpg')
    dataset = read_dataset(tmp_path, 'scene')
    labels = [[sample.label for sample in split] for split in (dataset.train, dataset.test)]
    assert labels == [['cup', 'pan'], ['cup']]


@pytest.mark.parametrize(
    ('labels', 'below'),
    [
        (['toy train', 'test tube', 'train station', 'train set'], ['']),
        (['toy train', 'test tube', 'train station'], ['monday', 'tuesday']),
        (['train station', 'test station'], ['take_001', 'take_002']),
        (['train', 'bus'], ['']),
        (['cup', 'pan'], ['train/take_001', 'test/take_001']),
    ],
)
def test_a_label_may_hold_a_split_s_word(tmp_path, labels, below):
    folders = [f'{label}/{each}' for label in labels for each in below]
    put(tmp_path, *(f'{folder}/{number}.jpg' for number, folder in enumerate(folders)))
    assert {sample.label for sample in read_dataset(tmp_path, 'scene').train} == {*labels}


@pytest.mark.parametrize('kind', ['object', 'scene'])
@pytest.mark.parametrize(
    ('picture', 'file', 'text', 'cause'),
    [
        ('day1/img/1.jpg', 'day1/ann/1.jpg.json', '[{"classTitle": "cup"}]', 'Supervisely'),
        ('training/image_2/1.png', 'training/label_2/1.txt', 'Car' + ' -1.5' * 14, 'KITTI'),
        ('day1/images/1.jpg', 'day1/labels/1.yaml', 'cup', "label 'day1', but looks like"),
    ],
)
def test_an_export_s_folders_are_no_labels(tmp_path, kind, picture, file, text, cause):
    put(tmp_path, picture)
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(text)
    with pytest.raises(BadData, match=cause):
        read_dataset(tmp_path, kind)


def test_a_folder_around_the_labels_is_pointed_out(tmp_path):
    put(tmp_path, 'mine/cup/1.jpg', 'mine/pan/2.jpg')
    assert 'mine is the only label' in read_dataset(tmp_path, 'scene').remarks[0]


def test_copies_never_stand_on_both_sides_of_a_split(tmp_path):
    put(tmp_path, 'a/1.jpg', 'a/2.jpg', 'a/test/3.jpg', 'b/4.jpg')
    shutil.copy(tmp_path / 'a/test/3.jpg', tmp_path / 'a/3 (1).jpg')
    Image.open(tmp_path / 'a/1.jpg').save(tmp_path / 'a/sent by mail.jpg', quality=80)
    dataset = read_dataset(tmp_path, 'object')
    assert [sample.group for sample in dataset.train] == [
        'a/1.jpg',
        'a/2.jpg',
        'a/1.jpg',
        'b/4.jpg',
    ]
    assert len(dataset.test) == 1
    shutil.copy(tmp_path / 'a/2.jpg', tmp_path / 'b')
    with pytest.raises(BadData, match='two labels'):
        read_dataset(tmp_path, 'object')


def test_a_label_with_two_takes_is_validated_beside_one_with_five():
    takes = [('a', n) for n in range(5)] + [('b', n) for n in range(2)]
    samples = [Sample(None, label, f'{label}{n}') for label, n in takes] * 20
    assert {s.label for s in split_by_group(samples, 0.2, every_label=True)[1]} == {'a', 'b'}


def test_a_photo_is_read_as_a_viewer_shows_it(tmp_path):
    (tmp_path / 'a').mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new('L', (8064, 6048), 90).save(tmp_path / 'a/1.jpg', exif=exif)
    Image.new('RGBA', (8, 8), (200, 0, 0, 0)).save(tmp_path / 'a/2.png')
    turned, clear = (s.source.load().color for s in read_dataset(tmp_path, 'object').train)
    assert turned.shape == (640, 480, 3) and clear.min() == 255
    (tmp_path / 'a/3.jpg').write_text('not a picture')
    with pytest.raises(BadInput, match=r'3\.jpg is corrupt'):
        read_dataset(tmp_path, 'object')


def bag_of(path, frames):
    shutil.rmtree(path, ignore_errors=True)
    stamped = [replace(frame, stamp=START + i * 10**8) for i, frame in enumerate(frames)]
    return write_bag(path, [wire.camera(frame) for frame in stamped])


def test_record_saves_each_new_view_once_and_each_take_as_a_group(cli, tmp_path):
    first, second, third = (make_frame(seed, (64, 48)) for seed in range(3))
    brighter, dark = replace(first, color=first.color + 20), replace(first, color=first.color * 0)
    words = 'record', tmp_path / 'bag', '--out', tmp_path / 'photos', '--label'
    bag_of(tmp_path / 'bag', [first, brighter, dark, second, first])
    assert '2 saved, 2 near-duplicate, 1 blank' in cli(*words, 'Living room')[2]
    assert 'no frame was saved' in cli(*words, 'Living room')[2]
    bag_of(tmp_path / 'bag', [second, third])
    assert cli(*words, 'living_room')[0] == 0
    samples = read_dataset(tmp_path / 'photos', 'scene').train
    assert [s.group[-8:] for s in samples] == ['take_001', 'take_001', 'take_002']
    assert {s.label for s in samples} == {'Living room'}
    np.testing.assert_array_equal(samples[2].source.load().depth, third.depth)

    assert '2 already under the label Living room' in cli(*words, 'kitchen')[2]
    assert cli(*words, 'disc', '--box', '10,5,30,40', '--count', 1)[0] == 0
    crop = read_dataset(tmp_path / 'photos', 'object').train[-1].source.load()
    np.testing.assert_array_equal(crop.depth, second.depth[5:45, 10:40])
    dataset = read_dataset(tmp_path / 'photos', 'object')
    for sample, box in ((dataset.train[1], None), (dataset.train[-1], Box(10, 5, 30, 40))):
        whole = sample.as_recorded.source.load()
        assert (sample.as_recorded.box, whole.intrinsics) == (box, second.intrinsics)
        np.testing.assert_array_equal(whole.depth, second.depth)
    assert len(dataset.train) == 4 and not dataset.left_out


@pytest.mark.parametrize('label', ['../up', '', '.hidden', 'test'])
def test_a_label_that_is_no_folder_of_its_own_is_refused(cli, tmp_path, label):
    assert "can't be a label" in cli('record', 'bag', '--out', tmp_path, '--label', label)[2]

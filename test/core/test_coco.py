"""COCO as labelling tools export it. Each picture has a red thing, whose box must end up on it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from triathlon_ros import Intrinsics
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadData

BOX = [10, 20, 40, 30]
# For each file: the folder of its pictures, and how it names them.
EXPORTS = {
    'CVAT': {
        'annotations/instances_Train.json': ('images/Train', '{}'),
        'annotations/instances_Test.json': ('images/Test', '{}'),
    },
    'CVAT task': {'annotations/instances_default.json': ('images', '{}')},
    'Roboflow': {f'{s}/_annotations.coco.json': (s, '{}') for s in ('train', 'test')},
    'Label Studio': {'result.json': ('images', '../../label-studio/media/upload/1/{}')},
    'Windows': {'result.json': ('images', r'C:\Users\me\images\{}')},
    'FiftyOne': {f'{s}/labels.json': (f'{s}/data', '{}') for s in ('train', 'validation')},
    'COCO': {f'annotations/instances_{s}.json': (s, '{}') for s in ('train2017', 'val2017')},
    'labelme2coco': {'runs/labelme2coco/dataset.json': ('my photos', '{}')},
    'makesense': {'labels_my-test-project_2024-01-01.json': ('.', '{}')},
}


def save(path, seed=0, orientation=1, size=(120, 90)):
    pixels = np.random.default_rng(seed).integers(0, 60, (90, 120, 3), np.uint8)
    pixels[20:50, 10:50] = 255, 0, 0
    (exif := Image.Exif())[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize(size).save(path, exif=exif)


def write(path, names, change=lambda coco: None):
    images = [
        {'id': f'img-{n}', 'file_name': name, 'width': 120, 'height': 90}
        for n, name in enumerate(names)
    ]
    boxes = [{'image_id': image['id'], 'category_id': 1, 'bbox': BOX} for image in images]
    coco = {'images': images, 'annotations': boxes, 'categories': [{'id': 1, 'name': 'cup'}]}
    change(coco)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(coco))
    return path


def is_on_the_thing(sample):
    frame = sample.source.load()
    box = sample.box_in(frame)
    is_red = frame.color[..., 0] > 160
    inside = is_red[box.y : box.y + box.height, box.x : box.x + box.width]
    return inside.mean() > 0.9 and inside.sum() > 0.9 * is_red.sum()


@pytest.mark.parametrize('tool', EXPORTS)
def test_an_export_s_boxes_are_read(tmp_path, tool):
    for seed, (file, (folder, name)) in enumerate(EXPORTS[tool].items()):
        save(tmp_path / folder / 'p0.jpg', seed)
        write(tmp_path / file, [name.format('p0.jpg')])
    dataset = read_dataset(tmp_path, 'object')
    samples = dataset.train + dataset.test
    assert len(dataset.train) == 1 and not dataset.left_out
    folders = [tmp_path / folder for folder, _ in EXPORTS[tool].values()]
    assert [sample.source.color.parent for sample in samples] == folders
    assert all(sample.label == 'cup' and is_on_the_thing(sample) for sample in samples)
    assert len(read_dataset(tmp_path, 'detect').train[0].things) == 1
    if tool != 'labelme2coco':
        assert len(read_dataset(tmp_path / next(iter(EXPORTS[tool])), 'object').train) == 1


def test_another_split_s_picture_of_the_same_name_is_not_taken(tmp_path):
    save(tmp_path / 'images/Train/p0.jpg')
    write(tmp_path / 'annotations/instances_Test.json', ['p0.jpg'])
    with pytest.raises(BadData, match=r'p0\.jpg, which is missing'):
        read_dataset(tmp_path, 'object')


@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize('size', [(120, 90), (240, 180)])
def test_boxes_follow_a_picture_that_is_turned_by_exif_or_was_resized(tmp_path, orientation, size):
    save(tmp_path / 'a.jpg', 0, orientation, size)
    save(tmp_path / 'b.jpg', 1, 6)
    samples = read_dataset(write(tmp_path / 'c.json', ['a.jpg', 'b.jpg']), 'object').train
    assert [is_on_the_thing(sample) for sample in samples] == [True, True]


def test_a_tool_that_followed_exif_is_followed(tmp_path):
    def upright(coco):
        coco['images'][0] |= {'width': 90, 'height': 120}
        coco['annotations'][0]['bbox'] = [40, 10, 30, 40]

    save(tmp_path / 'a.jpg', orientation=6)
    [sample] = read_dataset(write(tmp_path / 'c.json', ['a.jpg'], upright), 'object').train
    assert is_on_the_thing(sample)


def test_intrinsics_are_kept_and_scaled(tmp_path):
    def with_camera(coco):
        coco['images'][0]['cam_K'] = [100, 0, 59.5, 0, 100, 44.5, 0, 0, 1]

    save(tmp_path / 'a.jpg', size=(240, 180))
    [sample] = read_dataset(write(tmp_path / 'c.json', ['a.jpg'], with_camera), 'object').train
    assert sample.source.load().intrinsics == Intrinsics(200, 200, 119.5, 89.5)


@pytest.mark.parametrize(
    ('picture', 'change', 'cause'),
    [
        ({'size': (90, 120)}, lambda coco: None, r'a\.jpg is 90x120, and was labelled at 120x90'),
        ({'orientation': 3}, lambda coco: None, r'a\.jpg has an EXIF rotation'),
        ({}, lambda coco: coco['images'].append(coco['images'][0]), 'image id img-0 twice'),
        ({}, lambda coco: coco['categories'].append({'id': 1, 'name': 'b'}), 'category id 1 tw'),
        ({}, lambda coco: coco['annotations'][0].update(bbox=[50, 50, -40, -30]), 'negative'),
        ({}, lambda coco: coco['categories'][0].update(name=' '), 'a label without a name'),
        ({}, lambda coco: coco.pop('categories'), r"c\.json can't be read"),
    ],
)
def test_what_is_ambiguous_is_refused_by_name(tmp_path, picture, change, cause):
    save(tmp_path / 'images/a.jpg', **picture)
    write(tmp_path / 'c.json', ['a.jpg'], change)
    with pytest.raises(BadData, match=cause):
        read_dataset(tmp_path, 'object')


def with_boxes(folder, boxes):
    save(folder / 'a.jpg')
    annotations = [{'image_id': 'img-0', 'category_id': 1, 'bbox': box} for box in boxes]
    return write(folder / 'c.json', ['a.jpg'], lambda coco: coco.update(annotations=annotations))


@pytest.mark.parametrize(
    ('boxes', 'form'),
    [
        ([[5, 5, 30, 30], [70, 50, 110, 85]], 'two corners'),
        ([[0.2, 0.2, 0.5, 0.5]], 'shares'),
        ([[90 + n, 60, 50, 40] for n in range(5)], 'centres'),
        ([[100 + n, 20, 80, 60] for n in range(5)], 'larger pictures'),
    ],
)
def test_another_box_format_is_refused(tmp_path, boxes, form):
    with pytest.raises(BadData, match=form):
        read_dataset(with_boxes(tmp_path, boxes), 'detect')


def test_boxes_that_are_clipped_by_more_than_a_little_are_counted(tmp_path):
    boxes = [BOX, [81, 20, 40, 30], [100, 20, 40, 30], [-10, 20, 40, 30]]
    dataset = read_dataset(with_boxes(tmp_path, boxes), 'detect')
    assert len(dataset.train[0].things) == 4 and '2 of the 4 boxes' in dataset.remarks[1]


def test_other_json_files_leave_photos_photos(tmp_path):
    save(tmp_path / 'cup/1.jpg')
    (tmp_path / 'cup/1.json').write_text('{"category_id": 3}')
    (tmp_path / 'list.json').write_text('{"images": [{"file_name": "cup/1.jpg"}]}')
    (tmp_path / 'link.json').symlink_to('nothing')
    assert [sample.label for sample in read_dataset(tmp_path, 'object').train] == ['cup']
    cut = write(tmp_path / 'c.json', ['cup/1.jpg'])
    cut.write_text(cut.read_text()[:70])
    with pytest.raises(BadData, match=r"c\.json can't be read"):
        read_dataset(tmp_path, 'object')


def test_whatever_is_not_learned_is_counted(tmp_path):
    def litter(coco):
        first = coco['annotations'][0]
        odd = [{}, {'iscrowd': 1, 'bbox': [0, 0, 50, 50]}, {'bbox': []}]
        odd += [{'bbox': [0, 0, side, 50]} for side in (0.2, 9)]
        coco['annotations'] += [first | each for each in odd]
        coco['categories'].append({'id': 0, 'name': 'all'})

    for seed, name in enumerate(('a.jpg', 'b.jpg', 'unlisted.jpg')):
        save(tmp_path / name, seed)
    shutil.copy(tmp_path / 'b.jpg', tmp_path / 'copy.jpg')
    write(tmp_path / 'train.json', ['a.jpg', 'copy.jpg'], litter)
    write(tmp_path / 'test.json', ['b.jpg'])
    dataset = read_dataset(tmp_path, 'object')
    assert (len(dataset.train), len(dataset.test)) == (1, 1)
    assert {what: len(names) for what, names in dataset.left_out.items()} == dict.fromkeys(
        (
            *('repeated boxes', 'annotations without a box', 'boxes that cover no pixel', 'crowds'),
            *('boxes with a side under 16 pixels', 'categories without a box'),
            *('pictures that belong to no sample', 'training copies of test pictures'),
        ),
        1,
    )


@pytest.mark.parametrize('kind', ['object', 'detect', 'scene'])
@pytest.mark.parametrize(
    ('file', 'text', 'name'),
    [
        ('labels/a.txt', '0 0.25 0.4 0.33 0.33\n', 'YOLO'),
        ('Annotations/a.xml', '<annotation><object/></annotation>', 'Pascal VOC'),
        ('annotations.xml', '<?xml version="1.0"?>\n<annotations></annotations>', 'CVAT XML'),
        ('images/a.json', '{"version": "5.2", "shapes": []}', 'LabelMe'),
        ('notes.yaml', 'boxes: []', "would be the label 'images'|not a folder of detect"),
    ],
)
def test_other_annotations_are_never_taken_for_labelled_photos(tmp_path, kind, file, text, name):
    save(tmp_path / 'images/a.jpg')
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    with pytest.raises(BadData, match=name):
        read_dataset(tmp_path, kind)

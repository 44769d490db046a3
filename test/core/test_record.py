"""`record --kind object` saves the thing on the table or nothing."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from support import wire
from support.bags import START, write_bag
from support.pictures import make_frame, save_frame
from support.table import boat_shot
from tools.demo.table import table
from triathlon_ros import Box, Frame, Toolbox
from triathlon_ros.datasets import read_dataset, read_strangers

pytest.importorskip('embreex')


@pytest.fixture(scope='module')
def shots():
    return [boat_shot(0.66, 0.01 * step, 110 + 15 * step) for step in range(3)]


@pytest.fixture(scope='module')
def without_the_boat():
    return replace(table(None), frame_id='camera')


@pytest.fixture
def record(cli, tmp_path):
    def run(frames, *words, period=0.4):
        stamped = (replace(f, stamp=START + int(n * period * 1e9)) for n, f in enumerate(frames))
        bag = write_bag(tmp_path / 'bag', map(wire.camera, stamped))
        return cli('record', bag, '--label', 'boat', '--out', tmp_path / 'photos', *words)

    return run


def test_it_follows_the_thing_and_takes_no_other_once_that_is_gone(
    record, shots, without_the_boat, tmp_path
):
    frames = [frame for frame, _ in shots]
    code, _, said = record([*frames[:2], *[without_the_boat] * 3, frames[2]], '--kind', 'Object')
    assert code == 0 and '2 saved' in said and 'lost sight of it' in said
    samples = read_dataset(tmp_path / 'photos', 'object').train
    for sample, (frame, box) in zip(samples, shots[:2], strict=True):
        whole = sample.as_recorded.source.load()
        assert sample.as_recorded.box.overlap(box) > 0.75 and whole.intrinsics == frame.intrinsics
        np.testing.assert_allclose(whole.depth, frame.depth, atol=0.001)


def test_a_moment_s_gap_is_bridged_and_an_older_take_is_added_to(
    record, shots, without_the_boat, tmp_path
):
    older = tmp_path / 'photos/Boat/take_001'  # As release 0.4 wrote it: only the crops.
    older.mkdir(parents=True)
    crop = Frame(without_the_boat.color[:99, :99], np.ones((99, 99), 'f4'))
    save_frame(crop, older / '0001.jpg', older / '0001_depth.png')
    frames = shots[0][0], without_the_boat, shots[1][0]
    said = record(frames, '--kind', 'object', period=0.1)[2]
    assert '2 saved, 1 without the object' in said and 'lost' not in said
    samples = read_dataset(tmp_path / 'photos', 'object').train
    assert [(s.label, bool(s.as_recorded)) for s in samples] == [
        ('Boat', bool(n)) for n in range(3)
    ]
    assert len(read_strangers(older.parent).train) == 3


def test_another_thing_of_its_size_in_its_place_is_not_saved(record, shots):
    frame, box = shots[0]
    color, inside = frame.color.copy(), np.s_[box.y : box.y + box.height, box.x : box.x + box.width]
    color[inside] = color[inside].mean(axis=(0, 1))
    assert (
        '1 saved, 1 without' in record([frame, replace(frame, color=color)], '--kind', 'object')[2]
    )


def test_a_table_with_nothing_in_the_middle_is_refused_with_advice(record, without_the_boat):
    frame, middle = without_the_boat, np.s_[:, 140:500]
    color, depth = frame.color.copy(), frame.depth.copy()
    color[middle], depth[middle] = color[:, :1], np.median(depth[:, :9], axis=1, keepdims=True)
    code, _, said = record([replace(frame, color=color, depth=depth)], '--kind', 'object')
    assert code and 'middle of the picture' in said


def test_a_scene_takes_no_box(cli):
    assert 'leave out' in cli('record', '--label', 'a', '--kind', 'scene', '--box', '1,1,9,9')[2]


def test_a_camera_on_its_side_is_saved_upright(record, tmp_path):
    frame = make_frame(size=(64, 48))
    assert record([frame], '--box', '10,5,30,40', '--camera-rotation', 90)[0] == 0
    (sample,) = read_dataset(tmp_path / 'photos', 'object').train
    whole = sample.as_recorded.source.load()
    np.testing.assert_array_equal(whole.depth, np.rot90(frame.depth, -1))
    np.testing.assert_array_equal(sample.source.load().depth, whole.depth[10:40, 3:43])
    assert sample.as_recorded.box == Box(3, 10, 40, 30)
    assert whole.intrinsics.cy == frame.intrinsics.cx


def test_an_object_behind_an_arm_is_not_saved(record, shots):
    frame, _ = shots[0]
    color, depth, held = frame.color.copy(), frame.depth.copy(), np.s_[250:340, 250:]
    color[held], depth[held] = (220, 170, 140), 0.25
    code, _, said = record([replace(frame, color=color, depth=depth)], '--kind', 'object')
    assert code and 'give --box' in said


def test_takes_that_keep_their_frames_in_a_folder_apart_are_read_whole(tmp_path):
    frame, intrinsics = make_frame(size=(64, 48)), {'fx': 60, 'fy': 60, 'cx': 32, 'cy': 24}
    take, box = tmp_path / 'cup/take_001', {'x': 10, 'y': 5, 'width': 30, 'height': 40}
    whole, crop = take / 'whole_frames', Frame(frame.color[5:45, 10:40], frame.depth[5:45, 10:40])
    for picture, path in ((frame, whole / '0001'), (crop, take / '0001'), (frame, take / '0002')):
        save_frame(picture, path.with_suffix('.jpg'), path.with_name(f'{path.name}_depth.png'))
    for name, each in (('0001', box), ('0002', None)):
        (whole / f'{name}.json').write_text(json.dumps({'intrinsics': intrinsics, 'box': each}))
    dataset = read_dataset(tmp_path, 'object')
    assert [s.source.load().size for s in dataset.train] == [(30, 40), (64, 48)]
    assert [s.as_recorded.box for s in dataset.train] == [Box(**box), None] and not dataset.left_out
    for sample in dataset.train:
        recorded = sample.as_recorded.source.load()
        assert recorded.intrinsics.fx == 60 and np.array_equal(recorded.depth, frame.depth)


def test_a_toolbox_serves_the_takes_in_its_teach_folder(record, tmp_path):
    frame, box, warnings = make_frame(1), Box(20, 10, 110, 100), []
    dark = replace(frame, color=frame.color // 6)
    for number, each in enumerate([frame, make_frame(2), dark]):
        assert record([each], '--box', '20,10,110,100')[0] == 0
        shutil.move(tmp_path / 'bag', tmp_path / f'.bag{number}')
    things = shutil.copytree(tmp_path / 'photos', tmp_path / 'taught/things')
    toolbox = Toolbox([], 'cpu', teach_folder=things.parent, warn=warnings.append)
    assert toolbox.classify_object(frame, box, 'things').label == 'boat'
    assert len(warnings) == 1 and 'take_003' in warnings[0] and 'dark' in warnings[0]
    assert toolbox.teach(make_frame(3), 'things', 'boat', box).views == 3
    groups = [sample.group for sample in read_dataset(things, 'object').train]
    assert groups[:3] == ['boat/take_001', 'boat/take_002', 'boat/take_003'] and len(groups) == 4

    shutil.rmtree(next((things / 'boat/take_002').iterdir()))
    assert toolbox.load('things').examples.views('boat') == 2 and len(warnings) == 1
    toolbox.forget('things', 'boat')
    assert not toolbox.tasks

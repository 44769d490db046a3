"""Detectors from meshes, BOP data and takes."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from support.datasets import things_frame, write_bop
from support.pictures import make_frame, save_frame
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadData
from triathlon_ros.fewshot.views import view_files, write_view
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.detection import DetectionExampleSet, DetectionObjective
from triathlon_ros.training.recipe import load_recipe

pytest.importorskip('embreex')
from triathlon_ros.datasets import pasted
from triathlon_ros.rendering import cutouts, shapes, tables
from triathlon_ros.rendering.tables import Collage
from triathlon_ros.rendering.tugboat import block

TINY = """
extends: default
settings:
  inputs: {rgb: {size: [64, 48]}, depth: {size: [64, 48]}}
  epochs: 1
  min_steps: 0
  frozen_stages: 3
  batch_size: 6
"""


@pytest.fixture(autouse=True)
def few_frames(monkeypatch):
    counts = {'FRAMES': 9, 'FRAMES_A_LABEL': 0, 'TEST_FRAMES': 3, 'PARTS': 3}
    for name, count in (counts | {'VIEWS': 6, 'TEST_VIEWS': 2, 'RECORDED_VIEWS': 3}).items():
        monkeypatch.setattr(pasted, name, count)


def write_takes(folder):
    for first, label in ((0, 'disc'), (10, 'square')):
        (take := folder / label / 'take_001').mkdir(parents=True)
        for number in range(3):
            frame, boxes = things_frame(first + number)
            files = view_files(frame, Box(*boxes[label]), 'object', is_recorded=True)
            write_view(files, take, take)
    return folder


def test_a_pasted_thing_s_box_and_depth_are_of_what_shows():
    collage = Collage(np.zeros((60, 80, 3)), np.full((60, 80), 2.0), np.random.default_rng(0))
    for label, channel, left, distance in (('red', 0, 10, 1.5), ('blue', 2, 20, 1)):
        color = np.full((20, 20, 3), 200) * (np.arange(3) == channel)
        square = replace(cutouts.of_photo(color, np.ones((20, 20)), 1, True), label=label)
        collage.paste(square, np.array([[1.0, 0, left], [0, 1, 30]]), distance, np.eye(3))
    red, blue = collage.things()
    assert (red.box, red.visible) == (Box(10, 30, 10, 20), 0.5)
    assert (blue.box, blue.visible) == (Box(20, 30, 20, 20), 1)
    assert collage.depth[40, [5, 15, 25]].tolist() == [2, 1.5, 1]
    assert collage.color[40, [12, 25]].argmax(axis=1).tolist() == [0, 2]


def test_every_made_up_thing_is_of_a_household_size_and_stands_on_the_table():
    rng = np.random.default_rng(0)
    meshes = [shapes.made_up(kind, [], rng) for kind in shapes.KINDS]
    assert all(0.02 < mesh.extents.max() < 0.4 for mesh in meshes)
    things = [cutouts.of_mesh(mesh, np.eye(3), rng) for mesh in meshes * 4]
    props = tables.Props([(1, things)], are_known=True)
    table, collage = tables.bare_table(props, True, rng)
    bare = collage.depth.copy()
    tables.lay_out(table, collage, props, 8, rng)
    rise = (bare - collage.depth)[table.covers & (bare != collage.depth)]
    assert len(collage.things()) > 3 and np.mean(rise > -0.01) > 0.9 and np.median(rise) < 0.2


def test_a_detector_trains_from_meshes_among_other_things(cli, tmp_path):
    (models := tmp_path / 'models').mkdir()
    block((100, 60, 40), (220, 0, 0), (0, 0, 0)).export(models / 'brick.ply')
    save_frame(make_frame(0), tmp_path / 'photos' / 'bench.png')
    (recipe := tmp_path / 'tiny.yaml').write_text(TINY)
    out, choices = tmp_path / 'brick.safetensors', ('--backgrounds', tmp_path / 'photos')
    assert (
        cli('train', models, '--kind', 'detect', '--recipe', recipe, '--out', out, *choices)[0] == 0
    )
    info = read_task(out).info
    assert (info.labels, info.modality, info.training['samples']) == (('brick',), 'rgb', 6)
    assert [*read_task(out).surfaces] == ['brick']
    assert info.calibration['rgb'].min_score == 0.8
    assert json.loads(cli('eval', out, models, '--json')[1])['samples'] == 3


def test_takes_give_their_whole_frames_and_their_things_are_pasted_too(tmp_path):
    recorded = read_dataset(write_takes(tmp_path), 'detect')
    assert [sample.labels for sample in recorded.train] == [['disc']] * 3 + [['square']] * 3
    own, other = recorded.train[0].things
    assert own.box == Box(*things_frame(0)[1]['disc'])
    assert (other.label, other.box, other.is_crowd) == ('square', Box(0, 0, 128, 96), True)

    samples = pasted.with_training_frames(recorded).train
    assert len(samples) == 15 and len({sample.group for sample in samples}) == 3
    hues = {'disc': [], 'square': []}
    for sample in samples:
        color = sample.source.load().color
        for thing in (thing for thing in sample.things if not thing.is_crowd):
            x, y = map(round, thing.box.center)
            hues[thing.label].append(color[y, x].argmax())
    assert len(hues['disc']) + len(hues['square']) > 12
    assert np.mean(np.equal(hues['disc'], 0)) > 0.7 < np.mean(np.equal(hues['square'], 2))


def test_photos_without_boxes_are_refused(tmp_path):
    save_frame(make_frame(0), tmp_path / 'cup' / '1.png')
    with pytest.raises(BadData, match='no boxes'):
        read_dataset(tmp_path, 'detect')


def test_bop_gives_what_shows_of_each_object_in_a_frame(tmp_path):
    scene = write_bop(tmp_path) / 'test' / '000001'
    truth, info = (json.loads((scene / f'scene_{n}.json').read_text()) for n in ('gt', 'gt_info'))
    truth['0'] = [truth['0'][0] | {'obj_id': number} for number in (1, 2, 2)]
    info['0'] = [
        {'bbox_obj': [0, 0, 40, 40], 'bbox_visib': box, 'visib_fract': share}
        for box, share in (([0, 0, 20, 40], 0.5), ([0, 0, 4, 40], 0.05), ([-1] * 4, 0))
    ]
    for name, content in (('gt', truth), ('gt_info', info)):
        (scene / f'scene_{name}.json').write_text(json.dumps(content))
    things = read_dataset(tmp_path, 'detect').test[0].things
    assert [(thing.box.width, thing.is_crowd) for thing in things] == [(20, False), (4, True)]


def test_an_object_that_a_scene_doesn_t_list_is_no_mistake_there(tmp_path):
    sample = read_dataset(write_bop(tmp_path), 'detect').train[0]
    labels = [thing.label for thing in sample.things]
    assert sample.labels == ['bolt'] and len(labels) == 2
    examples = DetectionExampleSet([sample], labels, {'rgb': InputSpec((64, 64), crop='fit')})
    truth = default_collate([examples[0, 0]])
    outputs = torch.zeros(1, truth['label'].shape[1], 6, requires_grad=True)
    recipe = load_recipe('default', 'detect', 'rgb', 'bat')
    DetectionObjective(labels, recipe, {}).loss(outputs, truth).backward()
    on_it, beside = (
        outputs.grad[0, is_own] for is_own in (truth['label'][0] == 0, truth['label'][0] < 0)
    )
    assert (beside[:, 0] > 0).all() and not beside[:, 1].any() and (on_it[:, 1] > 0).all()

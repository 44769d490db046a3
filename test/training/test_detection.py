import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from support.datasets import things_frame, write_coco, write_things
from support.tasks import make_detector
from triathlon_ros import Toolbox
from triathlon_ros.datasets import read_dataset
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.inference.torch_engine import TorchEngine
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.heads import TYPICAL_REACH, decode
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.detection import (
    BACKGROUND,
    IGNORED,
    DetectionExampleSet,
    DetectionObjective,
    Pyramid,
    assign,
)
from triathlon_ros.training.network import FinishedStream
from triathlon_ros.training.recipe import Augmentation, load_recipe

SMALL = """
extends: default
settings:
  inputs: {rgb: {size: [64, 48]}, depth: {size: [64, 48]}}
  min_steps: 0
  frozen_stages: 3
  validation_share: 0.25
"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='there is no GPU')


def test_boxes_follow_their_pixels_through_every_framing(tmp_path):
    spec, changes = InputSpec((96, 64), crop='fit'), Augmentation(0.6, 0.15, flip=True)
    samples = read_dataset(write_things(tmp_path, 4), 'detect').train
    examples = DetectionExampleSet(samples, ['disc', 'square'], {'rgb': spec}, changes)
    points, strides = pyramid.locations(spec.size)
    for example in (examples[epoch, index] for epoch in range(6) for index in range(4)):
        *corners, label, is_ignored = example['things'][1]
        rows, columns = np.nonzero(example['rgb'][2] > 1.4)
        if label == BACKGROUND or is_ignored:
            continue
        blue = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(corners, blue, atol=1.6)
        (own,) = np.nonzero(example['label'] == 1)
        reach = example['reach'][own] * strides[own, None] * (-1, -1, 1, 1)
        assert len(own) and np.allclose(np.tile(points[own], 2) + reach, corners, atol=1e-3)


def test_a_thin_thing_is_wanted_somewhere_and_a_crowd_nowhere():
    things = np.array([[0, 0, 64, 64, 0, 1], [13, 10, 15, 30, 1, 0]], np.float32)
    label, _ = assign(things, (128, 64))
    assert set(label) == {BACKGROUND, IGNORED, 1}


@pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=needs_gpu)])
def test_both_engines_give_what_torchvision_s_pyramid_gives(backbone, device):
    """At a size whose levels aren't halves of each other."""
    edits, size = make_detector(backbone).streams['rgb'], (100, 70)
    image = np.random.default_rng(0).standard_normal((3, 70, 100), np.float32)
    expected = FinishedStream(edits, backbone, Pyramid())(torch.tensor(image)[None])[0].numpy()
    for engine in (OnnxEngine(backbone), TorchEngine(backbone, device)):
        streams = [engine.load(edits, size), engine.load({}, size)]
        features, pooled = engine.run(streams, [image, image])
        assert np.linalg.norm(features - expected) < 0.01 * np.linalg.norm(expected)
        assert pooled.shape == (512,)


def test_a_detector_learns_and_answers_in_every_modality(cli, tmp_path):
    data, out = write_things(tmp_path), tmp_path / 'shapes.safetensors'
    (recipe := tmp_path / 'small.yaml').write_text(SMALL)
    choices = '--kind', 'detect', '--recipe', recipe, '--epochs', 14, '--hallucinate'
    assert cli('train', data, '--out', out, *choices)[0] == 0
    assert out.stat().st_size < 12e6
    for modality in ('rgb', 'depth', 'rgbd', 'hallucinated'):
        report = json.loads(cli('eval', out, data, '--modality', modality, '--json')[1])
        assert (report['samples'], report['boxes'], report['modality']) == (8, 16, modality)
        assert report['accuracy'] > (25 if modality == 'depth' else 60)
    rows = {row['name']: row for row in json.loads(cli('compare', out, data, '--json')[1])}
    assert rows['hallucinated']['by_label'] == report['by_label']
    assert rows['colour only']['lead_over']['colour only'] == {'points': 0, 'interval': [0, 0]}
    answer = Toolbox(out, 'cpu').detect_objects(replace(things_frame(99)[0], depth=None))
    assert answer.modality == 'hallucinated' and answer.detections
    assert 'no boxes' in cli('eval', out, data, '--box-error', 0.1)[2]


def test_a_start_lends_its_streams_and_keeps_its_validation_unseen(cli, recipe, tmp_path):
    data, first, second = (
        write_coco(tmp_path),
        tmp_path / 'a.safetensors',
        tmp_path / 'b.safetensors',
    )
    cli('train', data, '--kind', 'object', '--out', first, '--recipe', recipe, '--modality', 'rgb')
    (small := tmp_path / 'small.yaml').write_text(SMALL.replace('0.25', '0.5'))
    words = 'train', data, '--kind', 'detect', '--out', second, '--recipe', small, '--epochs', 1
    assert '--method bat' in cli(*words, '--start', first, '--method', 'lora')[2]
    assert cli(*words, '--start', first)[0] == 0
    start, task = read_task(first), read_task(second)
    frozen = 'layer2.0.conv1.mask'
    np.testing.assert_array_equal(task.streams['rgb'][frozen], start.streams['rgb'][frozen])
    assert (task.info.training['start'], task.info.training['validation_samples']) == ('a', 2)
    assert cli(*words, '--start', second, '--force')[0] == 0
    groups = [each.info.training['validation_groups'] for each in (start, read_task(second))]
    assert groups[0] == groups[1]


def test_a_setting_that_would_lose_the_boxes_is_refused(cli, tmp_path):
    (recipe := tmp_path / 'rolling.yaml').write_text(SMALL + '  augmentation: {roll: 10}')
    words = '--kind', 'detect', '--recipe', recipe, '--out', tmp_path / 'a.safetensors'
    assert 'roll' in cli('train', write_coco(tmp_path), *words)[2]


def test_where_every_box_is_right_the_background_still_scores_low(tmp_path):
    recipe = load_recipe('default', 'detect', 'rgb', 'bat')
    samples, labels = read_dataset(write_things(tmp_path, 8), 'detect').train, ['disc', 'square']
    examples = DetectionExampleSet(samples, labels, {'rgb': InputSpec((96, 64), crop='fit')})
    truth = default_collate([examples[0, index] for index in range(8)])
    logits = torch.where(truth['label'][..., None] == torch.arange(2), 1.0, -5.0)
    outputs = torch.cat([logits, (truth['reach'] / TYPICAL_REACH).log()], dim=2)
    objective = DetectionObjective(labels, recipe, {})
    calibration = objective.calibrate(outputs, truth)
    assert objective.accuracy(outputs, truth) == 100 and not calibration.overlap_penalty
    scores = decode(outputs[0].numpy(), (96, 64), calibration).scores
    assert len(scores) == 2 and scores.min() > 0.85


def test_second_boxes_on_one_thing_earn_the_overlap_penalty():
    points, _ = pyramid.locations((96, 64))
    outputs = torch.full((1, len(points), 5), -9.0)
    outputs[..., 1:] = -np.log(TYPICAL_REACH)  # Boxes of 16 pixels; neighbours overlap by a third.
    for x, logit in [(20, 2.0), (28, 1.2), (60, 1.0)]:
        outputs[0, np.flatnonzero((points == (x, 28)).all(axis=1))[0], 0] = logit
    things = torch.tensor([[[12.0, 20, 28, 36, 0, 0], [52, 20, 68, 36, 0, 0]]])
    objective = DetectionObjective(['disc'], load_recipe('default', 'detect', 'rgb', 'bat'), {})
    truth = {'things': things, 'size': torch.tensor([[96, 64]])}
    assert objective.calibrate(outputs, truth).overlap_penalty > 0

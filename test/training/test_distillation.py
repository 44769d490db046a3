"""A map's targets must show the very place that a crop does, however it was framed."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from support.pictures import make_frame
from triathlon_ros.datasets.sample import InMemory, Sample
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.training.distillation import cut_from, teacher_losses
from triathlon_ros.training.examples import ExampleSet, place_key
from triathlon_ros.training.negatives import Negatives
from triathlon_ros.training.recipe import Augmentation, Teacher, load_recipe

BOX = Box(60, 30, 120, 100)
SPEC = InputSpec((64, 32))


def ramps():
    """Each pixel's colour tells where it is."""
    x, y = np.meshgrid(np.arange(240), np.arange(180))
    return Frame(np.dstack([x, y, x * 0]).astype(np.uint8))


@pytest.mark.parametrize(
    'changes',
    [{}, {'min_area': 0.2, 'flip': True}, {'roll': 90, 'flip': True}, {'no_context': 1}],
    ids=str,
)
@pytest.mark.parametrize('spec', [SPEC, InputSpec((48, 48), crop='square', context=1.3)])
def test_a_map_is_cut_as_the_picture_is(changes, spec):
    frame, settings = ramps(), Augmentation(box_error=0.1, **changes)
    sample = Sample(InMemory(frame), 'thing', '', BOX)
    examples = ExampleSet([sample], ['thing'], {'rgb': spec}, settings, with_places=True)
    batch = default_collate([examples[epoch, 0] for epoch in range(8)])
    whole = torch.tensor(SPEC.prepare(frame, BOX)).expand(8, -1, -1, -1)
    cut, share = (
        cut_from(maps, batch[place_key('rgb')], spec.size[::-1])
        for maps in (whole, torch.ones_like(whole))
    )
    seen = (share > 0.999) & (batch['rgb'][:, 2:] < whole[0, 2, 0, 0] + 0.01)
    assert seen.float().mean() > 0.2
    assert (cut - batch['rgb'])[seen].abs().max() < 0.05


def test_shrunk_inputs_keep_the_scale_and_never_grow():
    inputs = {'rgb': InputSpec((224, 160)), 'depth': InputSpec((48, 64), 'plain')}
    shrunk = ExampleSet([], [], inputs, Augmentation(min_area=0.2)).shrunk().inputs
    assert [spec.size for spec in shrunk.values()] == [(160, 128), (48, 64)]
    assert ExampleSet([], [], inputs).shrunk().inputs == inputs


def test_close_ups_are_negatives_and_only_for_scenes(tmp_path):
    sample = Sample(InMemory(ramps()), 'room', '')
    examples = ExampleSet([sample], ['room'], {'rgb': SPEC}, negatives=Negatives(20, close_ups=1))
    for index in range(1, len(examples)):
        box = examples.view((0, index)).box
        assert (
            box.width <= 0.28 * 240
            and box.x + box.width <= 240
            and examples[0, index]['label'] == 1
        )
    (path := tmp_path / 'own.yaml').write_text('extends: default\nsettings: {close_ups: 1}')
    with pytest.raises(BadInput, match='only a scene'):
        load_recipe(str(path), 'pose', 'rgb', 'bat')


def test_a_box_s_lessons_count_as_the_recipe_says_and_a_negative_s_not_at_all():
    source = InMemory(make_frame())
    samples = [Sample(source, 'a', 'photo'), Sample(source, 'b', 'frame', Box(0, 0, 40, 40))]
    examples = ExampleSet(samples, 'ab', {'rgb': InputSpec((64, 64))})
    teacher = Teacher(model='', size=(28, 28), weight=1, label_weight=1, in_boxes=0.25)
    targets = torch.ones(2, 8), torch.ones(2, 8, 2, 2)
    stages, outputs = {'rgb': [torch.ones(1, 512, 2, 2)]}, {'rgb': torch.zeros(1, 3)}
    for loss in teacher_losses(teacher, targets, examples):
        batches = [
            {'index': torch.tensor([n]), 'rgb place': torch.eye(3)[None, :2]} for n in range(3)
        ]
        photo, box, negative = (loss(batch, stages, outputs).item() for batch in batches)
        assert photo > 0 and (box, negative) == pytest.approx((photo / 4, 0))

"""What `recipes.tabletop` trains is what the engines serve."""

import numpy as np
import pytest
import torch
from numpy.random import default_rng
from torch.utils.data import default_collate

from recipes.tabletop import network
from recipes.tabletop.examples import Scene, targets
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.inference.torch_engine import TorchEngine
from triathlon_ros.tabletop.segmentation import instances, mask_logits
from triathlon_ros.tasks import mask_head
from triathlon_ros.tasks.catalog import BOXES, find_task
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.network import seeded

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')


@pytest.fixture(scope='module')
def stream(backbone):
    with seeded(0):
        return network.segmenting_stream(backbone, read_task(find_task(BOXES)).streams['rgb'])


@pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=needs_gpu)])
def test_both_engines_give_the_trainer_s_outputs(stream, backbone, device):
    image = default_rng(0).standard_normal((6, 64, 96), np.float32)
    stream.train()(torch.tensor(image)[None])  # So that BatchNorm has something to fold.
    expected = stream.eval()(torch.tensor(image)[None])[0].flatten(1).T.detach().numpy()
    for engine in (OnnxEngine(backbone), TorchEngine(backbone, device)):
        streams = [engine.load(stream.export(), (96, 64)), engine.load({}, (96, 64))]
        engine.run(streams[::-1], [image[:3], image])  # Each has been in the other's slot.
        rows, pooled = engine.run(streams, [image, image[:3]])
        assert np.linalg.norm(rows - expected) < 0.01 * np.linalg.norm(expected)
        assert pooled.shape == (512,)


def test_the_trainer_and_the_node_draw_the_same_masks():
    outputs = default_rng(0).standard_normal((mask_head.OUTPUTS, 5, 7), np.float32)
    boxes = np.sort(default_rng(1).uniform(0, 30, (4, 5, 7)).astype(np.float32), axis=0)
    cells, corners = (torch.tensor(each).flatten(1).T[None] for each in (outputs, boxes))
    trained = network.mask_logits(cells[:, :1], corners[:, :1], cells, corners)
    served = mask_logits(outputs[:, 0, 0], boxes[:, 0, 0], outputs, boxes)
    np.testing.assert_allclose(trained.reshape(5, 7), served, atol=0.01)


def test_outputs_that_minimise_the_loss_decode_to_the_true_masks():
    ids = np.zeros((64, 96), np.uint16)
    ids[8:40, 12:44], ids[16:56, 44:80] = 1, 2
    scene = Scene(None, None, ids, 1.0, np.bincount(ids.ravel(), minlength=1000) * 1.25)
    with seeded(0):
        outputs = (0.1 * torch.randn(1, mask_head.OUTPUTS, 16, 24)).requires_grad_()
    optimizer = torch.optim.Adam([outputs], 0.1)
    for step in range(150):
        optimizer.zero_grad()
        batch = default_collate([targets(scene, default_rng(step))])
        sum(network.losses(outputs, batch).values()).backward()
        optimizer.step()
    found = instances(outputs[0].detach().numpy(), np.zeros((16, 24)), 1.0)[:2]
    for number, each in enumerate(sorted(found, key=lambda each: each.box.x), 1):
        mask = np.zeros((16, 24), bool)
        mask[each.window] = each.chances > 0.5
        assert (mask == (ids[::4, ::4] == number)).all()
        assert each.visible == pytest.approx(0.8, abs=0.03)
    assert len(found) == 2

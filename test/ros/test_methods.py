from dataclasses import replace

import pytest
import torch

from support.live import Robot
from support.pictures import make_frame
from support.tasks import INPUTS, make_task, scores
from triathlon_ros.methods import method_class, method_names
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.tasks.heads import softmax
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.network import AdaptedStream


def test_every_method_serves_what_its_trainable_network_says(node, backbone, tmp_path):
    torch.manual_seed(0)
    frame, task, expected = make_frame(), make_task(backbone), {}
    image = torch.from_numpy(INPUTS['rgb'].prepare(frame, frame.whole))[None]
    for name in method_names():
        stream = AdaptedStream(backbone, method_class(name)).eval()
        for parameter in (p for p in stream.parameters() if p.requires_grad):
            parameter.data += 1e-4 * torch.randn_like(parameter)
        write_task(
            replace(task, streams={'rgb': stream.export()}), tmp_path / f'{name}.safetensors'
        )
        probabilities = softmax(task.heads['rgb'](stream(image)[0].detach().numpy()))
        expected[name] = dict(zip(task.info.labels, probabilities, strict=False))
    with Robot(node, tasks=tmp_path) as robot:
        for name, probabilities in expected.items():
            reply = robot.ask('object', task=name, frame=frame_message(frame))
            assert scores(reply) == pytest.approx(probabilities, abs=1e-4)

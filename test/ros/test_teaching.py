"""The tutorial's whole way: record, train, load into a running node, and ask."""

import json
import shlex
import shutil
from dataclasses import replace

from support import wire
from support.bags import START, write_bag
from support.datasets import TINY_RECIPE, shape_frame
from support.live import Robot, now, streaming
from support.pictures import make_frame
from triathlon_ros.datasets import read_dataset
from triathlon_ros.ros.conversions import status_name
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.srv import LoadTask

LABELS = {'across': "Zoë's hall", 'down': 'stock room'}


def ribbed(shape, seed):
    """Stripes 5 cm deep: steeper ones would be taken for noise."""
    frame = shape_frame(shape, seed)
    return replace(frame, depth=2 + (frame.depth - 2) / 20)


def test_a_recorded_task_is_loaded_and_answers_beside_the_others(cli, node, small_tasks, tmp_path):
    photos, tasks, recipe = tmp_path / 'photos', tmp_path / 'my tasks', tmp_path / 'tiny.yaml'
    for take in range(6):
        shape = [*LABELS][take % 2]
        frames = [replace(ribbed(shape, 10 * take + n), stamp=START + n * 10**8) for n in range(8)]
        moments = [
            {'color/image': wire.color_message(f), 'depth/image': wire.depth_message(f)}
            for f in frames
        ]
        shutil.rmtree(tmp_path / 'bag', ignore_errors=True)
        bag = write_bag(tmp_path / 'bag', moments)
        assert cli('record', bag, '--label', LABELS[shape], '--out', photos)[0] == 0
    recipe.write_text(TINY_RECIPE)
    choices = '--kind', 'scene', '--recipe', recipe, '--epochs', 8
    code, summary, _ = cli('train', photos, '--out', tasks / 'rooms.safetensors', *choices)
    assert code == 0 and 'most confused' in summary

    request = frame_message(make_frame())
    with Robot(node, tasks=small_tasks, task_folders=tasks) as robot:
        before = [robot.ask(kind, frame=request) for kind in ('scene', 'object', 'pose')]
        printed = json.loads(shlex.split(summary.splitlines()[-1])[-1])
        assert robot.call(LoadTask, 'load_task', **printed).task.name == 'rooms'
        for shape, label in LABELS.items():
            reply = robot.ask('scene', task='rooms', frame=frame_message(ribbed(shape, 99)))
            assert (reply.hypotheses[0].label, reply.modality) == (label, 'rgbd')
            assert status_name(reply) in ('OK', 'UNRECOGNIZED')
        assert [robot.ask(kind, frame=request) for kind in ('scene', 'object', 'pose')] == before


def test_record_from_a_live_camera(cli, robot, player, tmp_path):
    frames = (now(make_frame(seed)) for seed in range(10**6))
    topics = [f'--{s}-topic={robot.namespace}/{s}/image' for s in ('color', 'depth')]
    with streaming(player, lambda: wire.camera(next(frames))):
        code, _, errors = cli('record', '--label', 'hall', '--out', tmp_path, '--count', 3, *topics)
    assert code == 0, errors
    assert [sample.source.has_depth for sample in read_dataset(tmp_path, 'scene').train] == [
        True
    ] * 3

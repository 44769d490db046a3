"""The cases that time passes of the network, with little around them."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle

import numpy as np
import torch

from speed import peers
from speed.bench import Bench, Figure, command_for, milliseconds, ratio
from speed.commands import another, print_memory_of_tasks
from speed.scenes import ROUND, box_in, camera_frame, round_of
from triathlon_ros.cli.speed import Call, in_turns
from triathlon_ros.datasets.sample import InMemory, Sample
from triathlon_ros.frames.frame import Frame
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.inference.onnx_graph import float_model
from triathlon_ros.inference.streams import Engine, EngineStream
from triathlon_ros.inference.torch_engine import TorchEngine
from triathlon_ros.methods import method_class
from triathlon_ros.scheduler import Backlog
from triathlon_ros.tasks.backbone import Backbone, load_backbone
from triathlon_ros.tasks.catalog import SHIPPED, find_task
from triathlon_ros.tasks.folding import Tensors, layers_of
from triathlon_ros.tasks.heads import decode
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.training.examples import ExampleSet, batches, in_order
from triathlon_ros.training.network import AdaptedStream, TaskNetwork
from triathlon_ros.training.objectives import LabelObjective
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.trainer import Trainer

SIDES, MANY_TASKS = (224, 64), 50
TRAINING_SIDE, BATCH_SIZE = 112, 32


def passes(bench: Bench) -> Iterator[Figure]:
    backbone = load_backbone(bench.backbone)
    measure = _on_cpu if bench.device == 'cpu' else _on_cuda
    for side in SIDES:
        image = peers.picture(side)
        contenders = {
            'masks at each pass': peers.pytorch(backbone, image, bench.device, masked=True),
            'PyTorch': peers.pytorch(backbone, image, bench.device),
        }
        yield from (f.under(f'{side} px') for f in measure(bench, backbone, image, contenders))


def _on_cpu(
    bench: Bench, backbone: Backbone, image: np.ndarray, contenders: dict[str, Call]
) -> Iterator[Figure]:
    task, size = read_task(find_task('object')), (image.shape[2], image.shape[1])
    model = float_model(layers_of(task.streams['rgb'], backbone), size, stages=0)
    contenders['ONNX Runtime'] = peers.onnx_runtime(model, image)
    if find_spec('openvino'):
        contenders['OpenVINO'] = peers.openvino(model, image)
    else:
        print('OpenVINO is not installed, and is left out', file=sys.stderr)
    # With no room for any session, all passes are as those of a task beyond the budget.
    engine, crowded = OnnxEngine(backbone), OnnxEngine(backbone, memory_budget=1)
    for precision, scales in (('fp32', None), ('int8', task.int8['rgb'])):
        ready = engine.load(task.streams['rgb'], size, scales)
        contenders[f'ours, {precision}'] = _cycling(engine, [ready], image)
        streams = [crowded.load(edits, size, scales) for edits in _many_streams()]
        contenders[f'ours, {precision}, shared graph'] = _cycling(crowded, streams, image)
    for stream in streams:  # As a task in int8 is warmed up when it loads.
        crowded.run([stream], [image])
    times = bench.medians(contenders)
    yield from milliseconds(times)
    yield ratio(times, 'ONNX Runtime', 'ours, int8', at_least=1.5)
    yield ratio(times, 'ours, fp32', 'ONNX Runtime', at_most=1.05)
    yield ratio(times, 'ours, int8, shared graph', 'PyTorch', at_most=1)
    yield ratio(times, 'ours, fp32, shared graph', 'PyTorch', at_most=1)


def _on_cuda(
    bench: Bench, backbone: Backbone, image: np.ndarray, contenders: dict[str, Call]
) -> Iterator[Figure]:
    engine, size = TorchEngine(backbone, bench.device), (image.shape[2], image.shape[1])
    before = torch.cuda.memory_allocated()
    streams = [engine.load(edits, size) for edits in _many_streams()]
    megabytes = (torch.cuda.memory_allocated() - before) / MANY_TASKS / 1e6
    contenders['ours, with a swap'] = _cycling(engine, streams, image)
    contenders['ours, the same task again'] = _cycling(engine, streams[:1], image)
    contenders['ours, two streams together'] = partial(engine.run, streams[:2], [image] * 2)
    times = bench.medians(contenders, calls=50)
    yield from milliseconds(times)
    yield ratio(times, 'PyTorch', 'ours, with a swap', at_least=3)
    yield Figure('device memory of one more stream', megabytes, 'MB', at_most=2)


def tasks(bench: Bench) -> Iterator[Figure]:
    toolbox, frame = bench.toolbox(*SHIPPED), camera_frame()
    alone = {q.kind: passes_of(toolbox, [q], frame) for q in round_of(frame)}
    times = bench.medians(alone | {'in turn': lambda: [run() for run in alone.values()]})
    times['each alone'] = sum(times[name] for name in alone)
    own = toolbox.load(another(toolbox.tasks['pose'], 1)).name
    names = {"a user's first task": own, 'a shipped one': 'pose'}
    times |= bench.medians(
        {k: partial(toolbox.ask, v, frame, box_in(frame)) for k, v in names.items()}
    )
    yield from milliseconds(times)
    yield ratio(times, 'in turn', 'each alone', at_most=1.05)
    yield ratio(times, *names, at_most=1.1)
    if bench.device == 'cpu':
        command = command_for(print_memory_of_tasks, str(bench.backbone or ''), str(MANY_TASKS))
        few, many = map(float, subprocess.check_output(command).split())
        yield Figure(f'memory of {MANY_TASKS - len(ROUND)} more', many - few, 'MB', at_most=120)


def detection(bench: Bench) -> Iterator[Figure]:
    """With the head and the decoding of boxes, which classification hardly has."""
    toolbox, frame = bench.toolbox('detect'), camera_frame()
    classifier = read_task(find_task('object'))
    predictor = toolbox.predictor('detect')
    spec, head = predictor.task.info.inputs['rgb'], predictor.task.heads['rgb']
    images, calibration = [spec.prepare(frame, frame.whole)], predictor.task.info.calibration['rgb']
    stream = toolbox.engine.load(classifier.streams['rgb'], (224, 224), classifier.int8['rgb'])
    contenders: dict[str, Call] = {
        'colour only': lambda: decode(
            head(*predictor.pool.run([predictor.streams['rgb']], images)), spec.size, calibration
        ),
        'a 224 px pass': _cycling(toolbox.engine, [stream], peers.picture(224)),
        'RGB-D, from a frame': partial(toolbox.detect_objects, frame),
    }
    times = bench.medians(contenders)
    yield from milliseconds(times)
    yield ratio(times, 'colour only', 'a 224 px pass', at_most=3)


def training(bench: Bench) -> Iterator[Figure]:
    """What masks add to a step, and what loading its batch takes."""
    recipe, frame = load_recipe('default', 'object', 'rgb', 'bat'), camera_frame()
    inputs = {'rgb': replace(recipe.inputs['rgb'], size=(TRAINING_SIDE, TRAINING_SIDE))}
    samples = [Sample(InMemory(frame), 'thing', '', box_in(frame))] * BATCH_SIZE
    examples = ExampleSet(samples, ['thing'], inputs, recipe.augmentation)
    backbone, device = load_backbone(bench.backbone), torch.device(bench.device)
    loader = batches(examples, in_order(BATCH_SIZE, 4 * bench.turns + 1, BATCH_SIZE), device)
    batch = next(loader)

    def step_of(method: str) -> Call:
        network = TaskNetwork({'rgb': AdaptedStream(backbone, method_class(method))}, 2)
        trainer = Trainer(network, LabelObjective(['thing'], recipe, {}), [], recipe, device)
        return lambda: float(trainer.step(batch, 1.0))

    contenders = {method: step_of(method) for method in ('finetune', 'bat')}
    if bench.device == 'cpu':  # Beside a GPU, worker processes load while it computes.
        contenders['loading its batch'] = lambda: len(next(loader))
    times = bench.medians(contenders, calls=3)
    yield from milliseconds(times)
    yield ratio(times, 'bat', 'finetune', at_most=1.15)


def passes_of(toolbox: Toolbox, questions: Sequence[Question], frame: Frame) -> Call:
    """The passes of their answers, and nothing else: the crops are made once."""
    seen = toolbox.observe(frame)
    predictors = [toolbox.predictor(kind=each.kind) for each in questions]

    def run() -> None:
        seen.passes = Backlog()
        for predictor, question in zip(predictors, questions, strict=True):
            predictor.foresee(seen, question)
        for predictor, question in zip(predictors, questions, strict=True):
            streams = predictor.streams_of(predictor.task.info.modality)
            predictor.pool.features(streams, seen, frame.checked_box(question.box))

    return run


def _many_streams() -> Iterator[Tensors]:
    """They share no memory, as those of different tasks."""
    edits = read_task(find_task('object')).streams['rgb']
    return ({name: tensor.copy() for name, tensor in edits.items()} for _ in range(MANY_TASKS))


def _cycling(engine: Engine, streams: Sequence[EngineStream], image: np.ndarray) -> Call:
    """Each call is one pass, of the next stream."""
    order = cycle(streams)
    return lambda: engine.run([next(order)], [image])


def sam(bench: Bench) -> Iterator[Figure]:
    """On the CPU, to set beside `tabletop`."""
    (timing,) = in_turns({'': peers.sam()}, turns=1, calls=3).values()
    yield Figure('ten masks from given boxes', float(np.median(timing.milliseconds)), 'ms')

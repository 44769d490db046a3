"""One pass on a CPU, by us and by the peers."""

from __future__ import annotations

import importlib.util
import sys
from functools import partial

import numpy as np
import onnxruntime

from tools.speed import subjects, torch_peers
from tools.speed.report import Figure, milliseconds
from tools.speed.subjects import MANY_TASKS, SIDES, copies, cycling
from tools.speed.timing import Contender, medians_in_turns
from triathlon_ros.inference.onnx_engine import OnnxEngine, thread_count
from triathlon_ros.inference.onnx_graph import float_model
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import layers_of
from triathlon_ros.tasks.heads import decode
from triathlon_ros.toolbox import Toolbox

ONNX, TORCH = 'dedicated ONNX Runtime', 'dedicated PyTorch'
INT8, FLOAT = 'ours, int8', 'ours, fp32'
CYCLING = {
    True: f'ours, int8, among {MANY_TASKS} tasks',
    False: f'ours, fp32, among {MANY_TASKS} tasks',
}


def measure(backbone: Backbone, turns: int) -> list[Figure]:
    figures = []
    for side in SIDES:
        times = medians_in_turns(_contenders(backbone, side), turns)
        ratios = [
            Figure(
                'speed in int8, over ONNX Runtime', times[ONNX] / times[INT8], 'x', at_least=1.5
            ),
            Figure(
                'time in fp32, over ONNX Runtime', times[FLOAT] / times[ONNX], 'x', at_most=1.05
            ),
            *(
                Figure(f'time {name[6:]}, over PyTorch', times[name] / times[TORCH], 'x', at_most=1)
                for name in CYCLING.values()
            ),
        ]
        figures += [figure.under(f'{side} px') for figure in (*milliseconds(times), *ratios)]
    return figures


def alternating(toolbox: Toolbox, turns: int) -> list[Figure]:
    frame = subjects.camera_frame((640, 480))
    alone = {q.kind: subjects.passes_of(toolbox, [q], frame) for q in subjects.round_of(frame)}
    times = medians_in_turns(alone | {'in turn': lambda: [run() for run in alone.values()]}, turns)
    ratio = times['in turn'] / sum(times[name] for name in alone)
    figure = Figure('time in turn, over each again and again', ratio, 'x', at_most=1.05)
    return [*milliseconds(times), figure]


def own_beside_shipped(toolbox: Toolbox, turns: int) -> list[Figure]:
    frame, shipped = subjects.camera_frame((640, 480)), toolbox.tasks['pose']
    toolbox.load(subjects.another(shipped, 1))
    asks = {
        name: partial(toolbox.ask, name, frame, subjects.box_in(frame)) for name in ('1', 'pose')
    }
    own, ours = medians_in_turns(asks, turns).values()
    return [Figure("time of a user's first task, over a shipped one", own / ours, 'x', at_most=1.1)]


def detecting(toolbox: Toolbox, turns: int) -> list[Figure]:
    """With the head and the decoding of boxes, which classification hardly has."""
    predictor, classifier = toolbox.predictor('detect'), subjects.shipped_task()
    frame, info = subjects.camera_frame((640, 480)), predictor.task.info
    images = [info.inputs['rgb'].prepare(frame, frame.whole)]
    head, size = predictor.task.heads['rgb'], info.inputs['rgb'].size
    stream = toolbox.engine.load(classifier.streams['rgb'], (224, 224), classifier.int8['rgb'])
    detection, classification = 'detection, colour only', 'classification at 224 px'
    contenders: dict[str, Contender] = {
        detection: lambda: decode(
            head(*predictor.pool.run([predictor.streams['rgb']], images)),
            size,
            info.calibration['rgb'],
        ),
        classification: cycling(toolbox.engine, [stream], subjects.picture(224)),
        'detection, RGB-D, from a frame': partial(toolbox.detect_objects, frame),
    }
    times = medians_in_turns(contenders, turns)
    ratio = times[detection] / times[classification]
    return [*milliseconds(times), Figure('detection, over classification', ratio, 'x', at_most=3)]


def _contenders(backbone: Backbone, side: int) -> dict[str, Contender]:
    task, image, size = subjects.shipped_task(), subjects.picture(side), (side, side)
    edits, scales = task.streams['rgb'], task.int8['rgb']
    model = float_model(layers_of(edits, backbone), size, stages=0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model, options, providers=['CPUExecutionProvider'])
    engine = OnnxEngine(backbone)
    # With no room for any session, all its passes are as those of a task beyond the budget.
    crowded = OnnxEngine(backbone, memory_budget=1)
    contenders: dict[str, Contender] = {
        'masks at each pass': torch_peers.masked_at_each_pass(backbone, image, 'cpu'),
        TORCH: torch_peers.dedicated(backbone, image, 'cpu'),
        ONNX: partial(session.run, None, {'image': image[None]}),
        **_openvino(model, image),
        FLOAT: cycling(engine, [engine.load(edits, size)], image),
        INT8: cycling(engine, [engine.load(edits, size, scales)], image),
    }
    for in_int8, name in CYCLING.items():
        streams = [crowded.load(e, size, scales if in_int8 else None) for e in copies(MANY_TASKS)]
        contenders[name] = cycling(crowded, streams, image)
        for _ in streams if in_int8 else ():
            contenders[name]()  # As a task is warmed up when it loads.
    return contenders


def _openvino(model: bytes, image: np.ndarray) -> dict[str, Contender]:
    if importlib.util.find_spec('openvino') is None:
        print('OpenVINO is not installed, and is left out', file=sys.stderr)
        return {}
    # Importing its model converter would send usage statistics, and nothing here needs that.
    sys.modules.setdefault('openvino.tools.ovc', None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    settings = {'INFERENCE_NUM_THREADS': thread_count(), 'INFERENCE_PRECISION_HINT': 'f32'}
    request = core.compile_model(core.read_model(model), 'CPU', settings).create_infer_request()
    return {'dedicated OpenVINO': partial(request.infer, image[None])}

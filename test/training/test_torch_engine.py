"""The CUDA engine against the CPU engine. Without a GPU, its logic runs on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from support.pictures import make_frame
from support.tasks import make_task
from triathlon_ros import Toolbox
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.inference.torch_engine import TorchEngine

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='there is no GPU')
SIZES = [(64, 48), (32, 32), (64, 48), (64, 48)]


@pytest.fixture(scope='module', params=['cpu', pytest.param('cuda', marks=needs_gpu)])
def engine(request, backbone):
    return TorchEngine(backbone, request.param)


@pytest.fixture(scope='module')
def cases(backbone):
    """Two masks, the plain backbone and an adapter: edits, an image and its features."""
    rng, reference = np.random.default_rng(0), OnnxEngine(backbone)
    edits = [make_task(backbone, seed=seed, masks=20).streams['rgb'] for seed in (1, 2)]
    edits += [{}, {'layer2.0.conv1.center': rng.normal(0, 0.05, (128, 64)).astype(np.float32)}]
    images = [rng.standard_normal((3, height, width), np.float32) for width, height in SIZES]
    streams = list(map(reference.load, edits, SIZES))
    return edits, images, reference.run(streams, images)


def assert_near(features, expected):
    assert np.linalg.norm(features - expected) < 0.01 * np.linalg.norm(expected)


def test_any_order_of_swaps_from_any_thread_gives_each_stream_its_own_features(engine, cases):
    edits, images, expected = cases
    streams = list(map(engine.load, edits, SIZES))

    def check(chosen):
        results = engine.run([streams[i] for i in chosen], [images[i] for i in chosen])
        for index, features in zip(chosen, results, strict=True):
            assert_near(features, expected[index])

    orders = [[0], [0], [2], [3], [0, 1], [1, 0], [3, 2], [2, 3], [0, 1], [0]]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, orders))


def test_a_new_stream_is_not_taken_for_a_dropped_one(engine, cases):
    edits, images, expected = cases
    for index in (0, 2, 0):
        stream = engine.load(edits[index], SIZES[index])
        assert_near(engine.run([stream], [images[index]])[0], expected[index])
        del stream


@needs_gpu
def test_a_stream_is_small_on_the_device_and_a_swap_sends_it_only_the_image(backbone, cases):
    edits, images, _ = cases
    engine = TorchEngine(backbone, 'cuda')
    first = engine.load(edits[0], SIZES[0])
    engine.run([first], images[:1])
    before = torch.cuda.memory_allocated()
    streams = [engine.load(edits[1], SIZES[0]) for _ in range(10)]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for stream in streams:
            engine.run([stream], images[:1])
    assert torch.cuda.memory_allocated() - before < 2e6 * len(streams)
    assert sum('HtoD' in event.name for event in profile.events()) == len(streams)


@needs_gpu
@pytest.mark.parametrize(('precision', 'tolerance'), [('auto', 0.05), ('fp32', 0.001)])
def test_the_shipped_tasks_give_the_cpu_s_features(precision, tolerance):
    on_cpu, frame = Toolbox(device='cpu', precision='fp32'), make_frame()
    on_gpu = Toolbox(device='cuda', precision=precision)
    for name, task in on_cpu.tasks.items():
        for stream, spec in task.info.inputs.items():
            image, predictors = (
                spec.prepare(frame, frame.whole),
                (on_cpu.predictor(name), on_gpu.predictor(name)),
            )
            expected, actual = (
                each.pool.run([each.streams[stream]], [image])[0] for each in predictors
            )
            assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)

"""int8, the shared graphs, and which streams are kept ready."""

from dataclasses import replace

import numpy as np
import pytest

from support.pictures import make_frame
from support.tasks import make_task
from triathlon_ros import Toolbox
from triathlon_ros.errors import BadInput, BadTaskFile
from triathlon_ros.inference.int8 import rounded_layers
from triathlon_ros.inference.onnx_engine import OnnxEngine, Residency, Resident
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.folding import layers_of
from triathlon_ros.tasks.task_file import read_task, write_task

FRAME = make_frame()


@pytest.fixture(scope='module')
def task():
    return read_task(find_task('object'))


def features_of(engine, task, stream, in_int8, size=(70, 45), edits=None):
    image = replace(task.info.inputs[stream], size=size).prepare(FRAME, FRAME.whole)
    loaded = engine.load(
        edits or task.streams[stream], size, task.int8[stream] if in_int8 else None
    )
    return engine.run([loaded], [image])[0], loaded.ready is not None


@pytest.mark.parametrize('stream', ['rgb', 'depth'])
def test_int8_is_near_fp32_and_the_shared_graphs_give_a_stream_s_own_result(backbone, task, stream):
    roomy, crowded = OnnxEngine(backbone), OnnxEngine(backbone, memory_budget=1)
    results = [features_of(e, task, stream, q) for e in (roomy, crowded) for q in (False, True)]
    (exact, rounded, shared_exact, shared_rounded), ready = zip(*results, strict=True)
    assert ready == (True, True, False, False)
    assert 0 < np.linalg.norm(rounded - exact) < 0.25 * np.linalg.norm(exact)
    np.testing.assert_allclose(shared_exact, exact, atol=1e-3)
    np.testing.assert_array_equal(shared_rounded, rounded)


def test_an_adapter_goes_through_the_shared_graph_too(backbone, task):
    edits = task.streams['rgb'] | {'layer3.0.conv1.center': np.full((256, 128), 0.01, np.float32)}
    own, shared = (
        features_of(OnnxEngine(backbone, budget), task, 'rgb', True, edits=edits)[0]
        for budget in (0, 1)
    )
    np.testing.assert_array_equal(own, shared)


def test_no_pair_of_int8_products_can_saturate_sixteen_bits(backbone, task):
    for _, _, weights in rounded_layers(layers_of(task.streams['rgb'], backbone), task.int8['rgb']):
        assert 0 < 2 * 255 * np.abs(weights.astype(int)).max() < 2**15


def test_precision_chooses_between_what_a_task_validated_and_the_rest(task, tmp_path):
    for name, streams in [('passed', ('rgb', 'depth')), ('failed', ())]:
        changed = replace(task, info=replace(task.info, int8_streams=streams))
        write_task(changed, tmp_path / f'{name}.safetensors')

    def answer(name, precision):
        toolbox = Toolbox(tmp_path / f'{name}.safetensors', 'cpu', None, precision, memory_budget=1)
        return toolbox.ask(name, FRAME).hypotheses

    assert answer('passed', 'auto') == answer('failed', 'int8') != answer('failed', 'auto')
    assert answer('passed', 'fp32') == answer('failed', 'auto')
    with pytest.raises(BadInput, match='precision'):
        answer('passed', 'fp8')


def test_a_task_that_claims_int8_must_have_its_scales(backbone, tmp_path):
    task = make_task(backbone)
    with pytest.raises((ValueError, BadTaskFile), match='int8 scales'):
        write_task(replace(task, info=replace(task.info, int8_streams=('rgb',))), tmp_path / 'a')


def test_a_replacement_takes_the_room_of_the_task_that_it_replaces():
    toolbox = Toolbox('pose', 'cpu', precision='int8', memory_budget=20)
    toolbox.load('pose')
    assert toolbox.predictor('pose').streams['rgb'].on_engine.ready


def use(residency, residents):
    """The number of times that one was made ready."""
    admitted = [each for each in residents if residency.admit_on_use(each)]
    for each in admitted:
        residency.fill(each, 'session')
    return len(admitted)


def loaded(residency, costs):
    residents = [Resident(cost) for cost in costs]
    for each in [each for each in residents if residency.add(each)[0]]:
        residency.fill(each, 'session')
    return residents


@pytest.mark.parametrize('count', [4, 9, 50])
@pytest.mark.parametrize('in_a_row', [1, 5])
def test_cycling_through_more_than_fit_rebuilds_nothing(count, in_a_row):
    residency = Residency(lambda count: 3)
    assert (
        use(
            residency,
            [each for each in loaded(residency, [1] * count) for _ in range(in_a_row)] * 30,
        )
        == 0
    )


def test_a_stream_in_use_displaces_idle_ones_within_the_budget():
    residency = Residency(lambda count: 5)
    busy, *idle, large, huge = residents = loaded(residency, [1, 2, 2, 4, 6])
    assert use(residency, [busy, large, huge] * 20) == 1
    assert [each for each in residents if each.ready] == [busy, large]
    assert use(residency, idle * 900) == 2
    assert not large.ready


def test_a_dropped_stream_gives_its_room_back():
    residency = Residency(lambda count: 1)
    loaded(residency, [1])
    assert loaded(residency, [1])[0].ready


def test_own_streams_beside_the_shipped_are_ready_and_a_library_keeps_the_used(backbone, task):
    engine, image = OnnxEngine(backbone), np.zeros((3, 32, 32), np.float32)
    streams = [engine.load(task.streams['rgb'], (32, 32), task.int8['rgb']) for _ in range(20)]
    assert all(each.ready for each in streams)
    engine.run(streams[-3:], [image] * 3)
    streams += [engine.load({}, (32, 32)) for _ in range(30)]
    assert sum(bool(each.ready) for each in streams) == 5
    assert all(each.ready for each in streams[17:20])

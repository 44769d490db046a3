"""Other runtimes give our answers from an export, going by its files alone."""

import json
import os
import sys
from configparser import ConfigParser
from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

from support.pictures import make_frame
from support.rooms import FLOOR, TABLE, Block, view_of
from support.tasks import make_detector, make_task, scores
from triathlon_ros import Box, Frame, Toolbox
from triathlon_ros.frames.frame import overlaps
from triathlon_ros.frames.inputs import InputSpec, relief
from triathlon_ros.frames.transforms import angle_between, from_quaternion, from_two_columns
from triathlon_ros.inference.export import export
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task import Calibration, Clusters, Head
from triathlon_ros.tasks.task_file import read_task

FRAMES = [make_frame(seed) for seed in range(3)]


def on_onnx_runtime(path, inputs):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def on_openvino(path, inputs):
    sys.modules.setdefault('openvino.tools.ovc', None)  # Importing it would send usage statistics.
    core = pytest.importorskip('openvino').Core()
    compiled = core.compile_model(path, 'CPU', {'INFERENCE_PRECISION_HINT': 'f32'})
    return {name: values for port, values in compiled(inputs).items() for name in port.names}


RUNTIMES = pytest.mark.parametrize('run', [on_onnx_runtime, on_openvino])


def pictures(facts_path, frames=FRAMES, box=None):
    inputs = json.loads(facts_path.read_text())['inputs']
    return {
        name: np.stack(
            [InputSpec(**spec).picture(f, box or f.whole).transpose(2, 0, 1) for f in frames]
        )
        for name, spec in inputs.items()
    }


def serving(task):
    toolbox = Toolbox([], 'cpu', precision='fp32', check_depth=False)
    toolbox.load(task)
    return toolbox


@RUNTIMES
def test_scores_are_ours_and_an_unfamiliar_picture_has_none(run, backbone, tmp_path):
    task = make_task(backbone, 'scene', 'rgbd')
    toolbox, rng = serving(task), np.random.default_rng(0)
    predictor, seen = toolbox.predictor('scene'), toolbox.observe(FRAMES[0])
    clusters = {
        name: Clusters.fit(features + rng.normal(0, 0.01, (30, 512)), np.arange(30) % 3, 3)
        for name, features in predictor.pool.features(
            predictor.streams, seen, FRAMES[0].whole
        ).items()
    }
    calibration = {'rgbd': Calibration(temperature=2.0, max_distance=1.0)}
    task = replace(task, info=replace(task.info, calibration=calibration), clusters=clusters)
    export(task, backbone, tmp_path)

    given = run(tmp_path / 'scene.rgbd.onnx', pictures(tmp_path / 'scene.rgbd.json'))['scores']
    known, *others = map(serving(task).classify_scene, FRAMES)
    labels = (tmp_path / 'scene.labels.txt').read_text().splitlines()
    assert dict(zip(labels, given[0], strict=True)) == pytest.approx(scores(known), abs=1e-4)
    assert all('unlike anything' in answer.refusal for answer in others)
    assert not given[1:].any()


@RUNTIMES
def test_boxes_are_ours(run, backbone, tmp_path):
    size, frame = (104, 72), make_frame(size=(104, 72))  # Its maps have odd sides.
    task = make_detector(backbone, 'rgb', size)
    task.info.calibration['rgb'] = replace(task.info.calibration['rgb'], overlap_penalty=2)
    export(task, backbone, tmp_path)
    outputs = run(tmp_path / 'detect.rgb.onnx', pictures(tmp_path / 'detect.rgb.json', [frame] * 2))

    facts = json.loads((tmp_path / 'detect.rgb.json').read_text())
    places, labels = np.nonzero(outputs['scores'][1] >= facts['min_score'])
    boxes, found = outputs['boxes'][1, places], outputs['scores'][1, places, labels]
    boxes[:, 2:] -= boxes[:, :2]
    kept = cv2.dnn.NMSBoxesBatched(
        boxes.tolist(), found.tolist(), labels.tolist(), 0, facts['max_overlap']
    )
    rivals = overlaps(boxes[kept], boxes[kept]) * np.triu(labels[kept, None] == labels[kept], 1)
    odds = found[kept] * np.exp(-facts['overlap_penalty'] * rivals.max(axis=0) ** 2)
    final = odds / (odds + 1 - found[kept])
    final = final[final >= facts['min_score']]
    ours = serving(task).detect_objects(frame).detections
    assert len(kept) > len(ours) > 0
    assert sorted(final) == pytest.approx(sorted(each.score for each in ours), abs=1e-3)
    for each in ours:
        assert np.abs(boxes[kept] - list(vars(each.box).values())).max(axis=1).min() < 1.5


def test_tabletop_gives_our_cells_with_depth_and_without_and_boxes_of_its_things(
    backbone, tmp_path
):
    task, tin = read_task(find_task('tabletop')), Block((0, 0.8, 0.7), (0.2, 0.12, 0.1))
    size, spec = (192, 144), task.info.inputs['rgb']
    inputs = {'rgb': replace(spec, size=size)}
    task = replace(task, info=replace(task.info, inputs=inputs, int8_streams=()))
    view, toolbox = view_of([FLOOR, TABLE, tin], size=size), serving(task)
    export(task, backbone, tmp_path)
    color = pictures(tmp_path / 'tabletop.rgb.json', [view.frame])
    for ending, frame, more in [
        ('rgb', Frame(view.frame.color), {}),
        ('rgbd', view.frame, {'relief': relief(view.frame.depth)[None]}),
    ]:
        outputs = on_onnx_runtime(tmp_path / f'tabletop.{ending}.onnx', color | more)
        ours, _ = toolbox.predictor('tabletop').segment(toolbox.observe(frame))
        np.testing.assert_allclose(outputs['cells'][0].T.reshape(ours.shape), ours, atol=0.02)
        left, top, right, bottom = outputs['boxes'][0, outputs['scores'].argmax()]
        assert Box(left, top, right - left, bottom - top).overlap(view.boxes[tin]) > 0.5


@pytest.fixture(scope='module')
def tugboat(backbone, tmp_path_factory):
    """A trained stream with int8 scales, under a head that is unsure, so that errors show."""
    task, folder = read_task(find_task('tugboat')), tmp_path_factory.mktemp('export')
    head = task.heads['rgb']
    weight = head.weight * np.where(np.arange(len(head.bias)) < 2, 0.1, 1)[:, None]
    calibration = {'rgb': replace(task.info.calibration['rgb'], max_distance=None)}
    task = replace(
        task,
        info=replace(task.info, calibration=calibration),
        heads={'rgb': Head(weight.astype(np.float32), head.bias)},
        surfaces={},
    )
    export(task, backbone, folder)
    return task, folder


@RUNTIMES
@pytest.mark.parametrize(('ending', 'tolerance'), [('onnx', 0.002), ('int8.onnx', 0.15)])
def test_rotations_are_ours(run, ending, tolerance, tugboat):
    (task, folder), box = tugboat, Box(39.5, 19.5, 81, 81)  # On the optical axis.
    outputs = run(folder / f'tugboat.rgb.{ending}', pictures(folder / 'tugboat.rgb.json', box=box))
    toolbox = serving(task)
    for index, frame in enumerate(FRAMES):
        ours = toolbox.estimate_pose(replace(frame, depth=None), box, min_score=0.01)
        rotation = from_two_columns(outputs['rotations'][index, 0].astype(float))
        assert angle_between(rotation, from_quaternion(ours.pose.orientation)) < tolerance + 0.01
        assert outputs['scores'][index, 0] == pytest.approx(
            ours.hypotheses[0].score, abs=tolerance / 5
        )
        error = outputs['orientation_errors'][index, 0]
        assert error == pytest.approx(ours.pose.orientation_error, rel=tolerance)


def test_int8_is_standard_and_as_tensorrt_needs_it(tugboat):
    model = onnx.load(tugboat[1] / 'tugboat.rgb.int8.onnx')
    onnx.checker.check_model(model, full_check=True)
    assert {each.domain for each in (*model.opset_import, *model.graph.node)} == {''}
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    constants = {each.name: each for each in model.graph.initializer}
    made_by = {node.output[0]: node.op_type for node in model.graph.node}
    _, *body = (node for node in model.graph.node if node.op_type == 'Conv')
    assert {made_by[name] for node in body for name in node.input[:2]} == {'DequantizeLinear'}
    for node in (node for node in model.graph.node if node.op_type == 'QuantizeLinear'):
        zero = onnx.numpy_helper.to_array(constants[node.input[2]])
        assert zero.dtype == np.int8
        assert not zero.any()


def test_the_command_names_its_files_and_refuses_a_missing_modality(cli, small_tasks, tmp_path):
    task, folder = small_tasks / 'object.safetensors', tmp_path / 'new' / 'folder'
    code, out, _ = cli('export', task, '--out', folder)
    assert code == 0
    assert 'no int8 model' in out
    names = {'object.rgb.onnx', 'object.rgb.json', 'object.labels.txt'}
    names |= {f'object.rgb.{end}.txt' for end in ('isaac', 'nvinfer', 'nvinfer-labels')}
    assert {path.name for path in folder.iterdir()} == names
    assert all(name in out for name in names)
    code, _, errors = cli('export', task, '--out', folder, '--modality', 'depth')
    assert (code, 'answers from rgb' in errors) == (1, True)


def test_files_are_replaced_only_by_force_and_then_none_is_left_over(cli, small_tasks, tmp_path):
    words = 'export', small_tasks / 'object.safetensors', '--out', tmp_path
    older = tmp_path / 'object.rgb.int8.onnx'
    older.write_text('of another task')
    code, _, errors = cli(*words)
    assert code == 1 and str(older) in errors and '--force' in errors
    assert list(tmp_path.iterdir()) == [older]
    assert cli(*words, '--force')[0] == 0
    assert not older.exists()
    assert cli(*words)[0] == 1


def test_a_modality_can_join_a_folder_with_the_same_labels(cli, tmp_path):
    for modality in ('rgb', 'depth'):
        code, out, _ = cli('export', 'scene', '--out', tmp_path, '--modality', modality)
        assert code == 0
        assert (tmp_path / f'scene.{modality}.isaac.txt').exists() == (modality == 'rgb')
    assert 'no settings for Isaac ROS or DeepStream' in out


def test_a_full_disk_is_named_and_leaves_the_older_export_whole(backbone, tmp_path):
    export(make_task(backbone), backbone, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    # The last file's temporary name leads to a device that is always full.
    (tmp_path / f'.object.labels.txt.{os.getpid()}.partial').symlink_to('/dev/full')
    with pytest.raises(OSError, match=r'No space.*/object\.labels\.txt'):
        export(make_task(backbone, seed=1, labels='xyz'), backbone, tmp_path, force=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_isaac_ros_and_deepstream_give_our_scores_with_their_settings(backbone, tmp_path):
    task = make_task(backbone, 'scene', labels=('hall', 'bed;bath', 'küche'))
    export(task, backbone, tmp_path)
    frame = make_frame(size=task.info.inputs['rgb'].size)
    ours = scores(serving(task).classify_scene(frame))
    expected = pytest.approx([ours[label] for label in task.info.labels], abs=1e-4)

    words = (tmp_path / 'scene.rgb.isaac.txt').read_text().split()
    isaac = {name: yaml.safe_load(value) for name, value in (word.split(':=') for word in words)}
    assert (isaac['network_image_width'], isaac['network_image_height']) == frame.size
    pixels = (frame.color / 255 - isaac['image_mean']) / isaac['image_stddev']
    feed = {isaac['input_binding_names'][0]: np.float32(pixels).transpose(2, 0, 1)[None]}
    outputs = on_onnx_runtime(tmp_path / 'scene.rgb.onnx', feed)
    assert list(outputs) == isaac['output_binding_names']
    assert outputs['scores'][0] == expected

    config = ConfigParser()
    config.read(tmp_path / 'scene.rgb.nvinfer.txt')
    nvinfer = config['property']
    pixels = frame.color * nvinfer.getfloat('net-scale-factor')
    feed = {'rgb': np.float32(pixels).transpose(2, 0, 1)[None]}
    assert on_onnx_runtime(tmp_path / nvinfer['onnx-file'], feed)['scores'][0] == expected
    (line,) = (tmp_path / nvinfer['labelfile-path']).read_text('utf-8').splitlines()
    assert line.split(';') == ['hall', 'bed,bath', 'küche']


def test_isaac_ros_is_given_every_output_and_deepstream_only_a_classifier(tugboat):
    folder = tugboat[1]
    outputs = ','.join(each.name for each in onnx.load(folder / 'tugboat.rgb.onnx').graph.output)
    assert f'output_binding_names:=[{outputs}]' in (folder / 'tugboat.rgb.isaac.txt').read_text()
    assert not list(folder.glob('*nvinfer*'))

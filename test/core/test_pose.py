from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from support.pictures import make_frame
from support.tasks import make_task
from triathlon_ros import Box, Frame, Intrinsics, Toolbox
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.frames import transforms
from triathlon_ros.frames.crop import surface_position
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task import Head
from triathlon_ros.tasks.task_file import write_task

CAMERA = Intrinsics(500, 500, 319.5, 239.5)
COLOR = make_frame(size=(640, 480)).color
quaternions = st.tuples(*[st.sampled_from([0, 1, -1]) | st.floats(-1, 1)] * 4).filter(
    lambda q: np.linalg.norm(q) > 0.1
)


@given(quaternions)
def test_quaternions_are_scipy_s(values):
    truth = Rotation.from_quat(values)
    np.testing.assert_allclose(transforms.from_quaternion(values), truth.as_matrix(), atol=1e-9)
    assert abs(truth.as_quat() @ transforms.to_quaternion(truth.as_matrix())) == pytest.approx(1)


@pytest.mark.parametrize('form', ['6d', 'quaternion'])
def test_an_object_far_from_the_centre_is_turned_back_along_its_ray(backbone, tmp_path, form):
    """The head always reports `seen`: the rotation for a camera that looks straight at the box."""
    seen = Rotation.from_euler('xyz', [20, -50, 110], degrees=True)
    values = seen.as_matrix().T[:2].ravel() if form == '6d' else seen.as_quat()
    bias = np.array([9, 0, *values, np.log(0.1)], np.float32)
    task = make_task(backbone, 'pose', labels=['thing'])
    heads = {'rgb': Head(np.zeros((len(bias), 512), np.float32), bias)}
    task = replace(task, heads=heads, info=replace(task.info, rotation_form=form))
    write_task(task, tmp_path / 'pose.safetensors')

    pose = (
        Toolbox(tmp_path, 'cpu')
        .estimate_pose(Frame(COLOR, None, CAMERA), Box(580, 20, 40, 40))
        .pose
    )

    ray = np.array([280, -200, 500]) / np.linalg.norm([280, -200, 500])
    look_at, _ = Rotation.align_vectors([ray], [[0, 0, 1]])
    assert np.degrees(look_at.magnitude()) > 30
    assert (Rotation.from_quat(pose.orientation) * (look_at * seen).inv()).magnitude() < 1e-5
    assert pose.orientation_error == pytest.approx(0.1) and pose.position is None


def test_a_symmetric_turn_is_no_error():
    half_turn = tuple(Rotation.from_euler('x', 180, degrees=True).as_quat())
    twins = Symmetry((half_turn,), ((0, 0, 1),)).rotations()
    pose = Rotation.random(random_state=1)

    def error(axes, angles):
        turned = (pose * Rotation.from_euler(axes, angles, degrees=True)).as_matrix()
        return np.degrees(transforms.angle_between(turned, pose.as_matrix() @ twins))

    assert error('zx', [77, 180]) < 1.01
    assert error('zx', [0, 30]) == pytest.approx(30)


def test_position_is_the_object_s_despite_background_and_holes():
    rows, columns = np.mgrid[:480, :640]
    radius = np.hypot(columns - 449.5, rows - 149.5)
    ring = (radius > 22) & (radius < 50)
    holes = np.random.default_rng(0).random((480, 640)) < 0.3
    frame = Frame(COLOR, np.where(holes, np.nan, np.where(ring, 1.0, 2.5)), CAMERA)
    assert surface_position(frame, Box(400, 100, 100, 100)) == pytest.approx(
        (0.26, -0.18, 1), abs=0.005
    )


def test_an_object_without_depth_gets_no_position_from_its_background():
    rows, columns = np.mgrid[:480, :640]
    glass = np.hypot(columns - 449.5, rows - 149.5) < 50
    frame = Frame(COLOR, np.where(glass, 0, 2.5), CAMERA)
    assert surface_position(frame, Box(400, 100, 100, 100)) is None


@pytest.mark.parametrize('number', range(5))
def test_position_lies_on_a_real_driller(data, number):
    folder, camera = (
        data / 'linemod_original/driller/data',
        Intrinsics(572.41, 573.57, 325.26, 242.05),
    )
    frame = ImageFiles(folder / f'color{number}.jpg', folder / f'depth{number}.dpt', camera).load()
    center = np.loadtxt(folder / f'tra{number}.tra', skiprows=1) / 100
    u, v, _ = camera.matrix() @ center / center[2]
    side = 0.2 * camera.fx / center[2]
    position = surface_position(frame, Box(u - side / 2, v - side / 2, side, side))
    # The driller is 26 cm across, and its visible surface isn't its centre.
    assert np.linalg.norm(position - center) < 0.06

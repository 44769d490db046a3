"""A thing that is scanned in is found like a mesh, and a bad view never spoils its model."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from trimesh import PointCloud, creation, sample

pytest.importorskip('embreex')

from support import wire
from support.bags import START, write_bag
from support.scenes import BLUE, LENS, RED, YELLOW, as_models, can, on_table, printed, together
from triathlon_ros import Toolbox, Tracker
from triathlon_ros.errors import BadFrame, BadInput, UnknownTask
from triathlon_ros.fewshot.views import view_files, write_view
from triathlon_ros.frames.files import to_millimetres
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.pose.scanning import scene_of, view_of
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.training.teach_meshes import taught_task

BOAT = tugboat()
SPINS = 0.6 + np.arange(12) * np.pi / 6


@pytest.fixture(scope='module')
def views():
    return [on_table(BOAT, spin) for spin in SPINS]


@pytest.fixture(scope='module')
def scanned(views, tmp_path_factory):
    """A teach folder with the boat, and the toolbox that was taught."""
    toolbox = Toolbox((), 'cpu', teach_folder=(root := tmp_path_factory.mktemp('taught')))
    for count, each in enumerate(views, 1):
        assert toolbox.teach(each.frame, 'scans', 'boat', kind='pose').views == count
    return root, toolbox


@pytest.fixture
def copy(scanned, tmp_path):
    return shutil.copytree(scanned[0], tmp_path / 'taught')


def found_in(toolbox, seen, task='scans'):
    (found,) = toolbox.detect_objects(seen.frame, task).detections
    return found.follow_up.pose.matrix


def error(toolbox, first, seen, task='scans'):
    """ADD in metres, of the motion from the first view."""
    given = found_in(toolbox, seen, task) @ np.linalg.inv(found_in(toolbox, first, task))
    before, after = (RigidTransform(e.rotation, e.origin)(e.points) for e in (first, seen))
    return np.linalg.norm(RigidTransform.of_matrix(given)(before) - after, axis=1).mean()


def test_a_scan_is_posed_from_every_side_and_is_no_other_thing(scanned, views):
    _, toolbox = scanned
    for spin in 0, 1.9, 3.4, 5:
        assert error(toolbox, views[0], on_table(BOAT, spin, (0.05, 0.1))) < 0.005
    for other in can(RED), printed(creation.box((150, 70, 50)), RED, BLUE, YELLOW):
        assert not toolbox.detect_objects(on_table(other).frame, 'scans').detections


def test_the_first_view_fixes_the_frame_and_is_enough_to_track(views, tmp_path):
    toolbox, first = Toolbox((), 'cpu', teach_folder=tmp_path), views[0]
    toolbox.teach(first.frame, 'scans', 'boat', first.box, 'pose')
    pose = found_in(toolbox, first)
    assert pose[:3, 2] @ first.rotation[:, 2] > 0.995 and pose[0, 0] > 0.995
    assert np.linalg.norm(pose[:3, 3] - first.origin) < 0.08
    tracker, frames = Tracker(toolbox, 'scans'), (on_table(BOAT, 0.6 + n / 20) for n in range(4))
    answers = [tracker.update(replace(e.frame, stamp=n * 10**8)) for n, e in enumerate(frames, 1)]
    assert len({each.id for answer in answers for each in answer.detections}) == 1
    assert all(answer.detections for answer in answers)

    toolbox.teach(views[1].frame, 'scans', 'boat')
    assert found_in(toolbox, first) == pytest.approx(pose, abs=0.03)


def test_a_view_of_something_else_is_refused_and_leaves_no_trace(copy, views):
    toolbox = Toolbox((), 'cpu', teach_folder=copy)
    before, files = toolbox.get_model('scans', 'boat').points, sorted(copy.rglob('*'))
    with pytest.raises(BadFrame, match='45 degrees'):
        toolbox.teach(on_table(can(BLUE)).frame, 'scans', 'boat')
    with pytest.raises(BadFrame, match='depth'):
        toolbox.teach(replace(views[0].frame, depth=None), 'scans', 'boat', views[0].box)
    with pytest.raises(BadInput, match='of kind pose'):
        toolbox.teach(views[0].frame, 'scans', 'boat', kind='object')
    assert np.array_equal(toolbox.get_model('scans', 'boat').points, before)
    assert sorted(copy.rglob('*')) == files


def test_a_scan_outlives_a_restart_and_a_damaged_view(copy, views):
    sorted(copy.glob('scans/boat/*/mask.png'))[5].write_bytes(b'')
    toolbox = Toolbox((), 'cpu', teach_folder=copy, warn=(warnings := []).append)
    assert len(warnings) == 1 and 'mask.png' in warnings[0]
    assert error(toolbox, views[0], on_table(BOAT, 4)) < 0.005
    assert toolbox.forget('scans', 'Boat').views == 11
    with pytest.raises(UnknownTask):
        toolbox.detect_objects(views[0].frame, 'scans')


def test_a_teach_folder_makes_a_file_and_a_point_cloud_that_is_taught_again(
    scanned, views, cli, tmp_path
):
    file, again = tmp_path / 'scans.safetensors', tmp_path / 'again.safetensors'
    words = '--kind', 'pose', '--out'
    assert cli('teach', scanned[0] / 'scans', *words, file, '--ply', tmp_path / 'points')[0] == 0
    assert cli('teach', tmp_path / 'points/boat.ply', *words, again)[0] == 0
    toolbox, seen = Toolbox([file, again], 'cpu'), on_table(BOAT, 2)
    for task in 'scans', 'again':
        assert found_in(toolbox, seen, task) == pytest.approx(found_in(scanned[1], seen), abs=0.03)


@pytest.mark.parametrize('source', ['folder', 'bag'])
def test_frames_in_files_are_scanned(views, cli, tmp_path, source):
    frames, more = [each.frame for each in views[:4]], ()
    if source == 'bag':
        stamped = (replace(each, stamp=START + n * 10**8) for n, each in enumerate(frames))
        write_bag(tmp_path / source, map(wire.camera, stamped))
    else:
        more = '--intrinsics', f'{LENS.fx},{LENS.fy},{LENS.cx},{LENS.cy}'
        for name in 'RGB', 'depth':
            (tmp_path / source / name).mkdir(parents=True)
        for number, frame in enumerate(frames, 8):  # 10 must come after 9.
            cv2.imwrite(str(tmp_path / f'folder/RGB/{number}.png'), frame.color[..., ::-1])
            cv2.imwrite(str(tmp_path / f'folder/depth/{number}.png'), to_millimetres(frame.depth))
    file = tmp_path / 'scans.safetensors'
    words = 'teach', tmp_path / source, '--label', 'boat', '--kind', 'pose', '--out', file
    if more:
        assert '--intrinsics' in cli(*words)[2]
    code, _, said = cli(*words, *more)
    assert code == 0 and 'took 4 of 4 views' in said
    assert error(Toolbox(file, 'cpu'), views[0], on_table(BOAT, 1.4, (0, 0.1))) < 0.005


def test_a_take_is_scanned_in_its_own_boxes(cli, tmp_path):
    boat = on_table(BOAT, 0.6, (0.17, 0))
    frame = together(on_table(can(RED)), boat)
    (take := tmp_path / 'take').mkdir()
    write_view(view_files(frame, boat.box, 'object', is_recorded=True), take, drafts=take)
    file = tmp_path / 'scans.safetensors'
    assert cli('teach', take, '--label', 'boat', '--kind', 'pose', '--out', file)[0] == 0
    assert np.linalg.norm(found_in(Toolbox(file, 'cpu'), boat)[:3, 3] - boat.origin) < 0.08


def test_a_glimpse_of_the_background_is_no_part_of_the_model(tmp_path):
    toolbox, seen = Toolbox((), 'cpu', teach_folder=tmp_path), on_table(can(RED))
    x, y = map(int, seen.box.center)
    depth = seen.frame.depth.copy()
    depth[y - 5 : y + 5, x - 5 : x + 5] += 0.09
    for label, frame in ('plain', seen.frame), ('holed', replace(seen.frame, depth=depth)):
        toolbox.teach(frame, 'scans', label, seen.box, 'pose')
    plain, holed = (toolbox.get_model('scans', label) for label in ('plain', 'holed'))
    assert np.ptp(holed.points, axis=0) == pytest.approx(np.ptp(plain.points, axis=0), abs=0.015)
    assert 0.3 < plain.is_seen.mean() < 0.8

    # The network may leave such a patch out by itself, so here the mask is given.
    mask = np.zeros(depth.shape, bool)
    mask[y - 30 : y + 30, x - 25 : x + 25] = True
    depth[y - 5 : y + 5, x - 5 : x + 5] += 0.11
    scene = scene_of(replace(seen.frame, depth=depth), mask)
    distances = view_of(scene, np.zeros(3), RigidTransform.of()).points[2]
    assert distances.max() < seen.frame.depth[y, x] + 0.15


def test_a_sparse_cloud_keeps_its_size(cli, tmp_path):
    points = sample.sample_surface(creation.box((40, 60, 100)), 600, seed=0)[0]
    PointCloud(points).export(cloud := tmp_path / 'block.ply')
    said = cli('teach', cloud, '--kind', 'pose', '--out', tmp_path / 'parts.safetensors')[2]
    assert 'block: 40 x 60 x 100 mm' in said


def test_a_planner_gets_points_a_matrix_and_symmetries(backbone, tmp_path):
    block = creation.box((120, 70, 50)).apply_translation((30, 0, 0))
    toolbox, seen = Toolbox('tabletop', 'cpu'), on_table(block)
    toolbox.load(replace(taught_task(as_models({'block': block}, tmp_path), backbone.id), name='p'))
    shape, true = toolbox.get_model('p', 'Block'), RigidTransform(seen.rotation, seen.origin)

    def outside(points):
        return np.max(np.abs(points - (0.03, 0, 0)) - (0.06, 0.035, 0.025), axis=1)

    assert len(shape.symmetries) == 4
    for each in shape.symmetries:
        placed = RigidTransform.of_matrix(found_in(toolbox, seen, 'p') @ each)(shape.points)
        assert np.abs(outside(true.inverse()(placed))).max() < 0.003
    for task in 'p', 'tabletop':
        (found,) = toolbox.detect_objects(seen.frame, task, masks=True).detections
        assert np.quantile(np.abs(outside(true.inverse()(found.points))), 0.9) < 0.004
    with pytest.raises(BadInput, match='no mesh or scan'):
        toolbox.get_model('p', 'cup')

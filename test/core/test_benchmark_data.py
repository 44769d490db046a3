"""The data sets as downloaded. With no sample at hand, LineMOD crops and .mat files are made up."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from support.pictures import make_frame, save_frame
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import check_samples
from triathlon_ros.errors import BadData, TriathlonError


def test_washington_has_ten_trials_and_16_bit_depth(data):
    trials = [read_dataset(data / 'rod_sample', 'object', trial) for trial in range(1, 11)]
    assert {sample.group for sample in trials[0].test} >= {'apple_3', 'ball_1', 'cap_1'}
    assert len({frozenset(sample.group for sample in trial.test) for trial in trials}) == 10
    for trial in trials:
        assert len(trial.train) + len(trial.test) == 149
        assert not {sample.group for sample in trial.train} & {
            sample.group for sample in trial.test
        }
    check_samples(trials[0].train, with_depth=True)
    assert 0.5 < np.median(trials[0].test[0].source.load().depth) < 1.2
    assert len(read_dataset(data / 'rod_sample/rgbd-dataset', 'object').test) == len(trials[0].test)
    with pytest.raises(BadData, match='no trial 11'):
        read_dataset(data / 'rod_sample', 'object', 11)


@pytest.mark.parametrize('damage', ['lost colour', 'other size', 'cut list'])
def test_a_damaged_washington_download_is_named(tmp_path, damage):
    for instance in ('cup/cup_1', 'cup/cup_2', 'pen/pen_1', 'pen/pen_2'):
        color, depth = (tmp_path / f'{instance}/a_{part}.png' for part in ('crop', 'depthcrop'))
        save_frame(make_frame(0, (64, 64)), color, depth)
    held_out = 'cup_1' if damage == 'cut list' else 'cup_1\npen_1'
    (tmp_path / 'testinstance_ids.txt').write_text(f'****** trial 1 ******\n{held_out}')
    if damage == 'lost colour':
        color.unlink()
    if damage == 'other size':
        save_frame(make_frame(0, (32, 32)), tmp_path / 'unused.png', depth)
    cause = {'lost colour': 'a_crop.png is missing', 'other size': 'sizes', 'cut list': 'no pen'}
    with pytest.raises(TriathlonError, match=cause[damage]):
        check_samples(read_dataset(tmp_path, 'object').train, with_depth=True)


def test_original_linemod_frames_the_object(data):
    dataset = read_dataset(data / 'linemod_original', 'pose')
    [sample] = dataset.test
    assert len(dataset.train) == 4 and str(sample.source).endswith('color4.jpg')
    first = dataset.train[0]
    assert first.rotation[0] == pytest.approx([-0.985486, -0.00825023, 0.169555], abs=1e-4)
    u, v = map(round, first.box.center)
    assert first.source.load().depth[v, u] == pytest.approx(1.09, abs=0.1)


@pytest.mark.parametrize('name', ['linemod_original', 'linemod_rgbd', 'ycb_video'])
def test_a_translation_is_in_metres_and_lies_behind_the_measured_surface(data, name):
    sample = read_dataset(data / name, 'pose').test[0]
    frame, (_, _, z) = sample.source.load(), sample.translation
    u, v, _ = np.rint(frame.intrinsics.matrix() @ sample.translation / z).astype(int)
    assert 0 < z - np.median(frame.depth[v - 3 : v + 4, u - 3 : u + 4]) < 0.12


def test_linemod_crops(tmp_path):
    rotations = Rotation.random(10, random_state=0).as_matrix()
    for number, rotation in enumerate(rotations):
        stem = tmp_path / f'ape/real_{number:04d}'
        files = (stem.with_name(f'{stem.name}_{part}.png') for part in ('img', 'dpt'))
        save_frame(make_frame(number, (64, 64)), *files)
        np.savetxt(tmp_path / f'ape/rot{number}.rot', rotation, header='3 3', comments='')
    test = read_dataset(tmp_path, 'pose').test
    np.testing.assert_allclose([sample.rotation for sample in test], rotations[[4, 9]], atol=1e-9)
    np.testing.assert_array_equal(test[1].source.load().depth, make_frame(9, (64, 64)).depth)
    (tmp_path / 'ape/rot3.rot').write_text('3 3\n1 0 0\n0 1')
    with pytest.raises(BadData, match=r'rot3\.rot'):
        read_dataset(tmp_path, 'pose')


def test_nyu_s_matlab_files(tmp_path):
    frames, path = [make_frame(seed) for seed in range(3)], tmp_path / 'nyu_depth_v2_labeled.mat'
    with h5py.File(path, 'w', userblock_size=512) as file:
        file['images'] = np.stack([frame.color.T for frame in frames])
        file['depths'] = np.stack([frame.depth.T for frame in frames])
        for name, texts in [('sceneTypes', ['kitchen', 'foyer', 'office']), ('scenes', 'xyz')]:
            codes = [np.array([[ord(letter)] for letter in text], np.uint16) for text in texts]
            cells = [
                file.create_dataset(f'#refs#/{name}{i}', data=c).ref for i, c in enumerate(codes)
            ]
            file.create_dataset(name, data=[cells], dtype=h5py.ref_dtype)
    with pytest.raises(BadData, match=r'splits\.mat is missing'):
        read_dataset(tmp_path, 'scene')
    savemat(tmp_path / 'splits.mat', {'trainNdxs': [[1], [2]], 'testNdxs': [[3]]})
    dataset = read_dataset(tmp_path, 'scene')
    assert [(s.label, s.group) for s in dataset.train] == [('kitchen', 'x'), ('other', 'y')]
    loaded = dataset.test[0].source.load()
    np.testing.assert_array_equal(loaded.color, frames[2].color)
    np.testing.assert_array_equal(loaded.depth, frames[2].depth)

    savemat(tmp_path / 'splits.mat', {'trainNdxs': [[0], [1]], 'testNdxs': [[2]]})
    with pytest.raises(BadData, match='from 1 to 3'):
        read_dataset(tmp_path, 'scene')
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(BadData, match=r'labeled\.mat is corrupt or truncated'):
        read_dataset(tmp_path, 'scene')

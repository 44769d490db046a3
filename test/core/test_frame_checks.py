"""The checks of picture and depth pass a plain workcell, and refuse useless depth."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip('embreex')

from support.workcell import BLUE, GREY, bracket, holes, open_bin, workcell
from triathlon_ros import Toolbox
from triathlon_ros.datasets import read_dataset

PATTERNS = {
    'plain': None,
    'holes': holes,
    'chessboard': lambda x, y: 0.4 + 0.6 * ((x // 25 + y // 25) % 2),
    'stripes': lambda x, y: 0.5 + 0.5 * (x // 20 % 2),
}
USELESS = {
    'random': lambda depth, rng: rng.uniform(0.3, 3, depth.shape),
    'constant': lambda depth, rng: np.full_like(depth, 0.6),
    'constant, with holes': lambda depth, rng: 0.6 * (depth > 0),
    'noisy': lambda depth, rng: (depth > 0) * rng.normal(depth, 0.03),
}


@pytest.fixture(scope='module')
def toolbox():
    return Toolbox('tabletop', 'cpu')


@pytest.mark.parametrize(('distance', 'wall'), [(0.6, 4), (0.8, 8), (0.9, 6)])
def test_a_sharp_bin_is_no_blur_and_a_blurred_one_is(toolbox, distance, wall):
    frame = workcell([(open_bin(wall=wall), BLUE)], distance=distance, shading=0.6)
    assert 'blurred' not in toolbox.detect_objects(frame).refusal
    for blurred in (cv2.GaussianBlur(frame.color, (0, 0), 9), cv2.blur(frame.color, (61, 1))):
        assert 'blurred' in toolbox.detect_objects(replace(frame, color=blurred)).refusal


@pytest.mark.parametrize('view', [{'noise': 0}, {'tilt': 0.5}], ids=['simulated', 'tilted'])
@pytest.mark.parametrize('pattern', PATTERNS)
def test_a_patterned_table_is_no_noise(toolbox, pattern, view):
    for things in ([], [(bracket(), GREY)]):
        answer = toolbox.detect_objects(workcell(things, PATTERNS[pattern], **view))
        # The part has the table's grey, so it may only be mentioned.
        assert not answer.depth_fault and 'noise' not in answer.refusal
        assert bool(answer.detections or answer.refusal) == bool(things)


@pytest.mark.parametrize('spoil', USELESS)
def test_useless_depth_is_a_fault_and_never_an_empty_table(toolbox, spoil):
    for frame in (workcell([(open_bin(), BLUE)]), workcell([(bracket(), GREY)], holes)):
        depth = USELESS[spoil](frame.depth, np.random.default_rng(0))
        answer = toolbox.detect_objects(replace(frame, depth=depth))
        assert ('everywhere' if 'constant' in spoil else 'noise') in answer.depth_fault
        assert answer.detections or answer.refusal
        assert not any(each.position for each in answer.detections)


@pytest.mark.parametrize('name', ['tote_boxes', 'tote_parts', 'tables', 'shelf', 'desk_video'])
def test_other_people_s_frames_pass_until_their_depth_is_spoiled(toolbox, data, name):
    rng, dataset = np.random.default_rng(0), read_dataset(data / 'field' / name, 'detect')
    frames = [each.source.load() for each in [*dataset.train, *dataset.test][::10]]
    for frame in frames:
        seen = toolbox.observe(frame)
        assert not (seen.picture.fault or seen.picture.cover or seen.depth_fault(frame.whole))
        for spoil in USELESS.values():
            spoiled = replace(frame, depth=spoil(frame.depth, rng))
            assert toolbox.observe(spoiled).depth_fault(frame.whole)
    assert frames


def test_a_far_floor_may_be_as_noisy_as_a_depth_camera_makes_it():
    frame = workcell([(open_bin(900, 700, 600, 50), BLUE)], distance=5, tilt=0.6)
    noisy = np.random.default_rng(0).normal(frame.depth, 0.0015 * frame.depth**2)
    fault = Toolbox([], 'cpu').observe(replace(frame, depth=noisy)).depth_fault(frame.whole)
    assert 'noise' not in fault

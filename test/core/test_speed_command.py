import json
import re

import cv2
import numpy as np
import pytest

from triathlon_ros.cli.speed import TOGETHER


def timings(cli, *words):
    code, out, errors = cli('speed', '--json', '--turns', 1, '--device', 'cpu', *words)
    assert code == 0, errors
    return {row['name']: row for row in json.loads(out)['timings']}


def test_the_generated_frame_has_something_to_fit_and_to_find(cli):
    rows = timings(cli, 'tugboat', 'tabletop')
    assert 'a mesh was fitted' in rows['tugboat: one box']['result']
    assert '1 found' in rows['tugboat: mesh search']['result']
    assert re.search('[45] found', rows['tabletop: whole frame']['result'])  # The boat may be two.
    assert 0 < rows[TOGETHER]['median_ms'] <= rows[TOGETHER]['slowest_ms']


def test_a_question_that_fails_on_the_users_picture_is_not_timed(cli, tmp_path):
    photo = tmp_path / 'photo.png'
    cv2.imwrite(str(photo), np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8))
    words = 'object', 'pose', '--image', photo, '--box', '20,20,80,80'
    rows = timings(cli, *words)
    assert rows['object: one box']['median_ms'] > 0
    assert rows['pose: one box']['median_ms'] is None
    assert 'not timed' in cli('speed', '--turns', 1, *words)[1]


@pytest.mark.parametrize(
    ('words', 'cause'),
    [
        (['--only', 'tabletop'], 'scripts/speed'),
        (['--data', 'meshes'], 'scripts/speed'),
        (['--box', '0,0,9,9'], 'need --image'),
    ],
)
def test_options_that_do_not_apply_are_refused(cli, words, cause):
    code, _, errors = cli('speed', *words)
    assert code == 1 and cause in errors

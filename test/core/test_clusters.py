from dataclasses import replace

import numpy as np
import pytest

from support.pictures import make_frame
from support.tasks import make_task, scores
from triathlon_ros import Toolbox
from triathlon_ros.tasks.task import Calibration, Clusters, nearest_distance
from triathlon_ros.tasks.task_file import write_task

CENTERS = np.random.default_rng(0).random((4, 512))
WIDE = np.random.default_rng(1).normal(size=512)


def draw(labels, seed):
    """Every label varies much along one direction, and little along the others."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.02, (len(labels), 512))
    return CENTERS[labels] + noise + rng.normal(0, 0.1, (len(labels), 1)) * WIDE


@pytest.fixture(scope='module')
def clusters():
    labels = np.arange(3000) % 3
    return Clusters.fit(draw(labels, 2), labels, 3)


def test_own_samples_lie_near_1_from_their_label(clusters):
    labels = np.arange(60) % 3
    distances = np.array([clusters.distances(point) for point in draw(labels, 3)])
    assert (distances.argmin(axis=1) == labels).all()
    assert distances.min(axis=1).mean() == pytest.approx(1, abs=0.15)


def test_a_step_counts_by_how_unusual_its_direction_is(clusters):
    usual, unusual = (CENTERS[0] + 0.1 * step for step in (WIDE, WIDE[::-1]))
    assert clusters.distances(usual)[0] < 1 < 10 < clusters.distances(unusual)[0]
    assert nearest_distance({'rgb': clusters}, {'rgb': CENTERS[3]}) > 10


@pytest.mark.parametrize('count', [2, 9])
def test_a_few_identical_samples_give_finite_distances(count):
    fitted = Clusters.fit(np.ones((count, 512)), np.arange(count) % 2, 2)
    assert np.isfinite([fitted.distances(np.zeros(512)), fitted.distances(CENTERS[0])]).all()


def limited(task, clusters, limit):
    info = replace(task.info, calibration={'rgb': Calibration(max_distance=limit)})
    return replace(task, info=info, clusters=clusters)


def test_a_far_picture_is_refused_with_its_hypotheses(backbone, clusters, tmp_path):
    task = make_task(backbone, 'pose')
    for name, limit in {'strict': 2.0, 'lax': 1e9}.items():
        write_task(limited(task, {'rgb': clusters}, limit), tmp_path / f'{name}.safetensors')
    toolbox = Toolbox(tmp_path, 'cpu')
    strict, lax = (toolbox.ask(name, make_frame()) for name in ('strict', 'lax'))
    assert lax.recognized and 'unlike anything' in strict.refusal
    assert scores(strict) == scores(lax)
    assert strict.pose.orientation_error == np.pi


def test_clusters_for_other_labels_are_not_written(backbone, clusters, tmp_path):
    task = limited(make_task(backbone, labels='ab'), {'rgb': clusters}, 2.0)
    with pytest.raises(ValueError, match="rgb stream's clusters"):
        write_task(task, tmp_path / 'task.safetensors')

import numpy as np
import pytest

from triathlon_ros.tasks.task import Clusters, nearest_distance
from triathlon_ros.training.objectives import calibrate_labels
from triathlon_ros.training.unknowns import distance_limit


def scores(logits, calibration):
    odds = np.exp(logits / calibration.temperature)
    return odds[:, :-1].max(axis=1) / odds.sum(axis=1)


def honest(spread, count=4000):
    """Logits of four labels and none, and labels that are drawn as they say."""
    rng = np.random.default_rng(0)
    logits = np.column_stack([rng.normal(0, spread, (count, 4)), np.full(count, -30)])
    return logits, np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)


def test_calibration_undoes_overconfidence():
    logits, labels = honest(10)
    calibration = calibrate_labels(3 * logits, labels)
    assert calibration.temperature == pytest.approx(3, rel=0.1)
    refused = scores(3 * logits, calibration) < calibration.min_score
    assert refused.mean() == pytest.approx(0.03, abs=0.005)


def test_the_least_score_is_never_under_a_half():
    assert calibrate_labels(*honest(1)).min_score == 0.5


@pytest.mark.parametrize('labels', [[0, 1], [0, 0], [0, 1, 2, 1]])
def test_a_few_samples_don_t_make_a_task_refuse_its_own(labels):
    """Not by the lowest of their scores, and not by one mistake among them."""
    logits = 2.5 * np.eye(4)[[0, 1, 2, 0][: len(labels)]]
    calibration = calibrate_labels(logits, np.array(labels))
    assert scores(logits, calibration).min() > 0.7 and calibration.min_score == 0.5


def test_one_sample_s_views_leave_room_for_other_samples():
    rng = np.random.default_rng(0)
    center, other = rng.random((2, 512))
    own = center + rng.normal(0, 0.1, (140, 512))
    clusters = {'rgb': Clusters.fit(own[:40], np.zeros(40, int), 1)}
    limit = distance_limit(clusters, {'rgb': own[[40] * 4]}, 0.02)
    distances = [nearest_distance(clusters, {'rgb': point}) for point in (*own[41:], other)]
    assert np.quantile(distances[:-1], 0.9) < limit < distances[-1]

"""The making of the embedders, on made-up things."""

import numpy as np

from recipes.embedding import staging, stream
from recipes.embedding.episodes import Collection, episodes, figures, fitted_weights
from recipes.embedding.look_alikes import look_alikes
from support.pictures import make_frame
from triathlon_ros.tasks.examples import LENGTH, PARTS, WIDTH


def test_a_step_changes_the_stream_and_it_exports(backbone, monkeypatch):
    for name in ('BATCH_FAMILIES', 'BATCH_PAIRS', 'BATCH_PHOTOS'):
        monkeypatch.setattr(stream, name, 1)
    rng, photos = np.random.default_rng(0), [make_frame(seed).color for seed in range(2)]
    family = [[staging.rendered(mesh, rng) for _ in range(2)] for mesh in look_alikes(photos, rng)]
    on_white = np.pad(photos[0] // 2, ((20, 20), (20, 20), (0, 0)), constant_values=255)
    assert staging.off_white(photos[0]) is None
    shop = [[(number, staging.off_white(on_white)) for number in range(2)]]
    material = stream.Material([family], photos, np.eye(2, WIDTH, dtype=np.float32), shop, photos)
    network = stream.Network(backbone)
    assert np.isfinite([*stream.train(network, material, 2, rng)]).all()
    projection = network.export()
    assert projection.axes.shape == (WIDTH, 512)
    assert projection.stream['layer4.1.conv2.coefficients'][1:].any()


def test_fitted_weights_name_and_refuse_labels_that_the_fit_never_saw():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(20), 8)
    views = rng.normal(size=(20, LENGTH))[labels] + rng.normal(0, 1, (len(labels), LENGTH))
    for part in PARTS.values():
        views[:, part] /= np.linalg.norm(views[:, part], axis=1, keepdims=True)
    views[:, -1] = 0
    everything = Collection(views, views, labels, np.arange(len(labels)), 'thing')
    weights = fitted_weights([*episodes(everything.only(labels < 10), 20, rng)])
    found = figures([*episodes(everything.only(labels >= 10), 20, rng)], weights)
    assert min(found['named'], found['others_refused']) > 90

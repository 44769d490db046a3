"""Each kind's embedder but for its weights, and its labelled views as it describes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator, default_rng
from scipy.linalg import eigh

from recipes.embedding.episodes import Collection
from recipes.embedding.views import Views, object_views, other_photos, scene_views
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.fewshot.embedder import ViewEncoder
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.streams import Streams
from triathlon_ros.tasks.examples import WIDTH, Embedder, PartInfo, Projection

# Both are on the plain backbone. The root keeps a few strong features from deciding alone.
OBJECT_KIND = PartInfo(InputSpec((112, 112)), ((0, False), (0, True)), power=0.5, widening=0.6)
SCENE = PartInfo(InputSpec((224, 160)), ((0, False),), power=0.5)
THING_WIDENING = 0.45
# The floor under each direction's variance within a label, in units of the mean one.
SHRINKAGE = 2.0
# The spreads of the logarithms of a room's exposure and of its colour cast, on another day.
EXPOSURE, CAST = 0.2, 0.05

OBJECT_CREDIT = (
    'Trained on made-up things, on NYU Depth V2 (Silberman et al., 2012), MiniPlaces (Zhou et al., '
    '2017) and photos from Office-31 (Saenko et al., 2010), Caltech-101 (Fei-Fei et al., 2004), '
    'Grocery Store (Klasson et al., 2019), Tiny ImageNet and COCO (Lin et al., 2014), with '
    'DINOv2-small (Oquab et al., 2023) as a teacher. Its weights are also fitted on HOTS (Tziafas '
    'and Kasaei) and the YCB meshes (Calli et al., 2015).'
)
SCENE_CREDIT = 'Fitted on NYU Depth V2 (Silberman et al., 2012) and MiniPlaces (Zhou et al., 2017).'


def object_embedder(data: Path, pool: Streams, thing: Projection) -> tuple[Embedder, Views]:
    thing = replace(thing, info=replace(thing.info, widening=THING_WIDENING))
    kind = _steady(OBJECT_KIND, other_photos(data)[::3], pool)
    return Embedder({'thing': thing, 'kind': kind}, {}, OBJECT_CREDIT), object_views(data)


def scene_embedder(data: Path, pool: Streams) -> tuple[Embedder, Views]:
    """Half of the rooms shape its first part, and the others are left for its weights."""
    views = scene_views(data)
    way, rooms = views['nyuv2 rooms']
    first = set(sorted({sample.label for sample in rooms})[::2])
    parts = {
        'thing': _steady(SCENE, [each for each in rooms if each.label in first], pool),
        'kind': _steady(SCENE, views['rooms'][1][::2] + views['nyuv2 kinds'][1][::2], pool),
    }
    views['nyuv2 rooms'] = way, [each for each in rooms if each.label not in first]
    return Embedder(parts, {}, SCENE_CREDIT), views


def described(encoder: ViewEncoder, way: str, samples: Sequence[Sample]) -> Collection:
    examples, queries, rng = [], [], default_rng(0)
    for seen, box in observed(samples, encoder.takes_box):
        examples.append(encoder.example(seen, box))
        # A room's frames were all taken within minutes, and so in one light.
        is_relit = way == 'thing' and not encoder.takes_box
        queries.append(encoder.query(_relit(seen, rng) if is_relit else seen, box))
    labels, groups = (
        np.unique([getattr(sample, part) for sample in samples], return_inverse=True)[1]
        for part in ('label', 'group')
    )
    return Collection(np.array(examples), np.array(queries), labels, groups, way)


def _steady(info: PartInfo, samples: Sequence[Sample], pool: Streams) -> Projection:
    """The features' widest directions, once what varies within a label is damped."""
    plain = {'plain': pool.load({}, info.input)}
    passes = [pool.features(plain, *view)['plain'] for view in observed(samples, False)]
    features = np.array(passes, float) ** info.power
    center, labels = features.mean(axis=0), np.array([sample.label for sample in samples])
    within = features.copy()
    for label in np.unique(labels):
        within[labels == label] -= features[labels == label].mean(axis=0)
    noise = np.cov(within.T)
    noise += SHRINKAGE * np.trace(noise) / len(noise) * np.eye(len(noise))
    axes = eigh(np.cov(features.T), noise)[1][:, -WIDTH:].T
    return Projection(info, {}, center.astype(np.float32), axes.astype(np.float32, order='C'))


def observed(samples: Sequence[Sample], with_depth: bool) -> Iterator[tuple[Observation, Box]]:
    source = seen = None
    for sample in samples:
        if seen is None or sample.source != source:
            source = sample.source
            seen = Observation(source.load(with_depth), checks_depth=False)
        yield seen, sample.box_in(seen.frame)


def _relit(seen: Observation, rng: Generator) -> Observation:
    gains = np.exp(rng.normal(0, EXPOSURE) + rng.normal(0, CAST, 3))
    return Observation(replace(seen.frame, color=cv2.transform(seen.frame.color, np.diag(gains))))

"""Measure the shipped embedders on test splits, over many choices of the labels that are taught."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import default_rng

from recipes.embedding.embedders import described, observed
from recipes.embedding.episodes import Episode, episode, figures
from triathlon_ros.datasets import read_dataset
from triathlon_ros.fewshot.gallery import Gallery
from triathlon_ros.fewshot.task import embedder_of
from triathlon_ros.tasks.examples import METRES
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.training.teach_views import taught_from

DRAWS, ROOMS = 100, 20


def things(toolbox: Toolbox, data: Path) -> Iterator[str]:
    """Views of the training split are taught, and every thing of the test split is shown."""
    dataset, blank = read_dataset(data / 'tabletop', 'object'), toolbox.blank_task('', 'object')
    encoder = toolbox.encoder(blank)
    examples = taught_from(toolbox, blank, dataset, views=5)[0].examples
    assert examples is not None
    sized = np.array([encoder.query(*view) for view in observed(dataset.test, True)])
    unsized, labels = sized.copy(), [*examples.by_label]
    unsized[:, METRES] = 0

    def drawn(count: int, views: int, queries: np.ndarray) -> Iterator[Episode]:
        for seed in range(DRAWS if count < len(labels) else 1):
            taught = default_rng(seed).permutation(labels)[:count].tolist()
            truth = [taught.index(s.label) if s.label in taught else -1 for s in dataset.test]
            gallery = Gallery([examples.by_label[label][:views] for label in taught])
            yield Episode(gallery, queries, np.array(truth), 'thing')

    for count, views in ((len(labels), 5), (len(labels) // 2, 5), (1, 3)):
        for depth, queries in (('with', sized), ('without', unsized)):
            found = figures([*drawn(count, views, queries)], examples.embedder.weights)
            yield f'{count} labels of {views} views, asked {depth} depth: {found}'


def rooms(toolbox: Toolbox, data: Path) -> Iterator[str]:
    """Three frames of a room are taught. Its others are shown, and frames of other rooms."""
    frames, blank = read_dataset(data / 'nyuv2', 'scene').test, toolbox.blank_task('', 'scene')
    counts, encoder = Counter(sample.group for sample in frames), toolbox.encoder(blank)
    samples = [
        replace(s, label=s.group, group=str(s.source)) for s in frames if counts[s.group] > 3
    ]
    relit = described(encoder, 'thing', samples)
    as_taken = replace(relit, queries=relit.examples)
    for light, each in (('the same', as_taken), ('changed', relit)):
        tried = [episode(each, ROOMS, 3, default_rng(seed)) for seed in range(DRAWS)]
        found = figures(tried, embedder_of(blank).weights)
        yield f'{ROOMS} of {each.labels.max() + 1} rooms, in {light} light: {found}'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help='the folder of the data sets')
    data, toolbox = parser.parse_args().data, Toolbox([], 'cpu')
    print(*things(toolbox, data), *rooms(toolbox, data), sep='\n')


if __name__ == '__main__':
    main()

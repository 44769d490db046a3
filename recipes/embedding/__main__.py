"""Make the embedders that tasks taught by examples start from, and check their scores."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from numpy.random import default_rng

from recipes.embedding.embedders import described, object_embedder, scene_embedder
from recipes.embedding.episodes import Collection, episodes, figures, fitted_weights
from triathlon_ros.fewshot.embedder import ViewEncoder
from triathlon_ros.inference.devices import create_engine
from triathlon_ros.inference.streams import Streams
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.examples import Weights
from triathlon_ros.tasks.task_file import TEACHABLE, shipped_embedder, write_embedder

EPISODES = {'thing': 400, 'kind': 150}  # of each collection


def weights_of(collections: Mapping[str, Collection]) -> Weights:
    rng = default_rng(0)
    tried = (episodes(each, EPISODES[each.way], rng) for each in collections.values())
    return fitted_weights([episode for each in tried for episode in each])


def checks(collections: Mapping[str, Collection]) -> Iterator[str]:
    """Weights from half of each collection's labels, tried on the others."""
    first, others = (
        {name: each.only(each.labels % 2 == half) for name, each in collections.items()}
        for half in (0, 1)
    )
    weights = weights_of(first)
    for name, each in others.items():
        yield f'{name}: {figures([*episodes(each, 200, default_rng(1))], weights)}'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help='the folder of the data sets')
    parser.add_argument('out', type=Path, help='a folder, such as triathlon_ros/tasks/embedders')
    parser.add_argument('--kind', choices=TEACHABLE, help='default: both')
    parser.add_argument('--train', action='store_true', help="the objects' stream too; needs torch")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    backbone = load_backbone()
    pool = Streams(create_engine('cpu', backbone), backbone, 'fp32')
    for kind in [args.kind] if args.kind else TEACHABLE:
        if kind == 'scene':
            embedder, views = scene_embedder(args.data, pool)
        elif args.train:
            from recipes.embedding.stream import trained

            embedder, views = object_embedder(args.data, pool, trained(args.data, backbone))
        else:
            thing = shipped_embedder(kind).parts['thing']
            embedder, views = object_embedder(args.data, pool, thing)
        encoder = ViewEncoder(embedder, kind, pool)
        collections = {name: described(encoder, *each) for name, each in views.items()}
        print(*checks(collections), sep='\n')
        fitted = replace(embedder, weights=weights_of(collections))
        write_embedder(fitted, args.out / f'{kind}.safetensors')


if __name__ == '__main__':
    main()

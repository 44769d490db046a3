"""Train the stream that tells one thing from another, whatever it stands on.

One projection of its features learns which pictures show the same thing. Another learns what a
teacher sees in photos, which keeps the stream fit for real things.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import nn
from torch.nn import functional
from tqdm import tqdm

from recipes.embedding import staging
from recipes.embedding.look_alikes import look_alikes
from recipes.embedding.staging import SPEC, Cutout
from recipes.embedding.views import other_photos
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import InMemory, Sample
from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.memory import keep_freed_memory
from triathlon_ros.methods import method_class
from triathlon_ros.tasks.backbone import FEATURES, Backbone
from triathlon_ros.tasks.examples import WIDTH, PartInfo, Projection
from triathlon_ros.training.distillation import TeacherNetwork
from triathlon_ros.training.examples import ExampleSet
from triathlon_ros.training.network import AdaptedStream, mixed_precision, seeded
from triathlon_ros.training.recipe import Teacher

THING = PartInfo(SPEC, ((0, False), (0, True), (1, False), (3, True)))
STEPS, FAMILIES, VIEWS = 1050, 1100, 4
# In a batch: families of three made-up things, pairs of shop photos, and other photos.
BATCH_FAMILIES, BATCH_PAIRS, BATCH_PHOTOS = 8, 7, 20
TEMPERATURE, TEACHER_WEIGHT = 0.1, 4.0
CPU = torch.device('cpu')


@dataclass
class Material:
    families: list[list[list[Cutout]]]  # by family, thing and view
    photos: list[np.ndarray]
    targets: np.ndarray  # the teacher's, for each photo
    shop: list[list[tuple[int, Cutout]]]  # by label: a photo's number, and its thing
    walls: list[np.ndarray]


def gather(data: Path, rng: Generator) -> Material:
    furniture = read_dataset(data / 'nyuv2', 'object').train
    photos = other_photos(data)
    photos += [
        each for each in furniture if each.box and min(each.box.width, each.box.height) > 48
    ][::3]
    pictures = [_picture(sample) for sample in photos]
    shop: dict[str, list[tuple[int, Cutout]]] = {}
    for number, (sample, picture) in enumerate(zip(photos, pictures, strict=True)):
        if sample.box is None and (cutout := staging.off_white(picture)) is not None:
            shop.setdefault(sample.label, []).append((number, cutout))
    families = [
        [[staging.rendered(mesh, rng) for _ in range(VIEWS)] for mesh in look_alikes(pictures, rng)]
        for _ in range(FAMILIES)
    ]
    walls = [_picture(sample) for sample in read_dataset(data / 'rooms', 'scene').train[::3]]
    many = [things for things in shop.values() if len(things) >= 10]
    return Material(families, pictures, _targets(pictures), many, walls)


def _picture(sample: Sample) -> np.ndarray:
    frame = sample.source.load(with_depth=False)
    box = sample.box_in(frame)
    picture = frame.color[box.y : box.y + box.height, box.x : box.x + box.width]
    scale = 112 / max(box.width, box.height)
    size = math.ceil(box.width * scale), math.ceil(box.height * scale)
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _targets(pictures: list[np.ndarray]) -> np.ndarray:
    """The teacher's features, along their widest directions."""
    samples = [Sample(InMemory(Frame(picture)), 'photo', '') for picture in pictures]
    examples = ExampleSet(samples, ['photo'], {})
    teacher = Teacher(model='facebook/dinov2-small', size=(112, 112), weight=TEACHER_WEIGHT)
    features = TeacherNetwork(teacher, CPU).views(examples, InputSpec(teacher.size))[0].float()
    axes = torch.linalg.eigh(features.T @ features)[1][:, -WIDTH:]
    return functional.normalize(features @ axes).numpy()


class Network(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.stream = AdaptedStream(backbone, method_class('bat')).freeze(1)
        self.norm = nn.BatchNorm1d(FEATURES, affine=False)
        self.projection = nn.Linear(FEATURES, 2 * WIDTH, bias=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Images x 2 x WIDTH: which thing it is, and what kind of thing."""
        with mixed_precision(CPU):
            features = self.stream(images)
        return functional.normalize(self.projection(self.norm(features)).view(-1, 2, WIDTH), dim=2)

    def export(self) -> Projection:
        """What tells which thing it is. The plain backbone is still better at telling its kind."""
        mean, variance = (self.norm.get_buffer(f'running_{part}') for part in ('mean', 'var'))
        axes = self.projection.weight.detach()[:WIDTH] / (variance + self.norm.eps).sqrt()
        return Projection(THING, self.stream.export(), mean.numpy().copy(), axes.numpy())


def trained(data: Path, backbone: Backbone) -> Projection:
    keep_freed_memory()
    material = gather(data, np.random.default_rng(0))
    with seeded(0):
        network = Network(backbone)
    for _ in tqdm(train(network, material, STEPS, np.random.default_rng(1)), 'stream', STEPS):
        pass
    return network.export()


def train(network: Network, material: Material, steps: int, rng: Generator) -> Iterator[float]:
    """It yields each step's loss."""
    groups = [
        (network.stream.convs, 3e-4),
        (network.stream.norms, 2e-3),
        (network.projection, 2e-3),
    ]
    optimizer = torch.optim.Adam(
        [
            {'params': [each for each in part.parameters() if each.requires_grad], 'lr': rate}
            for part, rate in groups
        ],
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    others = [thing[0] for family in material.families for thing in family[:1]]
    others += [cutout for things in material.shop for _, cutout in things]
    for _ in range(steps):
        pairs, photos, numbers = _batch(material, rng)
        pictures = [staging.staged(each, others, material.walls, rng) for each in pairs] + photos
        images = torch.from_numpy(np.stack([SPEC.normalize(each) for each in pictures]))
        outputs = network.train()(images)
        things, kinds = outputs[: len(pairs), 0], outputs[-len(numbers) :, 1]
        likeness = (things @ things.T / TEMPERATURE).fill_diagonal_(-math.inf)
        loss = functional.cross_entropy(likeness, torch.arange(len(pairs)) ^ 1)
        agreement = (kinds * torch.from_numpy(material.targets[numbers])).sum(dim=1).mean()
        loss = loss + TEACHER_WEIGHT * (1 - agreement)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss.item()


def _batch(material: Material, rng: Generator) -> tuple[list[Cutout], list[np.ndarray], list[int]]:
    """Two views each of some things, some photos, and the photo that each of the last shows."""
    pairs, numbers = list[Cutout](), list[int]()
    for family in rng.choice(len(material.families), BATCH_FAMILIES, replace=False):
        for views in material.families[family]:
            pairs += [views[each] for each in rng.choice(len(views), 2, replace=False)]
    for label in rng.choice(len(material.shop), BATCH_PAIRS, replace=False):
        for index in rng.choice(len(material.shop[label]), 2, replace=False):
            number, cutout = material.shop[label][index]
            pairs, numbers = [*pairs, cutout, cutout], [*numbers, number, number]
    chosen = rng.integers(len(material.photos), size=BATCH_PHOTOS).tolist()
    return (
        pairs,
        [staging.reframed(material.photos[each], rng) for each in chosen],
        numbers + chosen,
    )

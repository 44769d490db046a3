"""Have DETR label the things that a data set's frames show and its labels leave out.

python -m recipes.more_data.found DATA FOLDER
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from recipes.more_data.boxes_file import write_boxes
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Sample, Thing
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.memory import keep_freed_memory
from triathlon_ros.training.network import mixed_precision

MODEL = 'facebook/detr-resnet-50'
SPEC = InputSpec((640, 480))
MIN_SCORE = 0.75
MAX_OVERLAP = 0.4
# Of one label in a frame: a bookshelf gives dozens.
MOST_ALIKE = 4
# In pixels. A smaller thing is a blur, which DETR names by its surroundings.
MIN_AREA = 1000


def things_in(sample: Sample, model: Any) -> Iterator[Thing]:
    frame = sample.source.load(with_depth=False)
    with torch.no_grad(), mixed_precision(torch.device('cpu')):
        found = model(torch.tensor(SPEC.prepare(frame, frame.whole))[None])
    scores, classes = found.logits[0].float().softmax(dim=1)[:, :-1].max(dim=1)
    taken, labels = [thing.box for thing in sample.things], list[str]()
    for row in scores.argsort(descending=True)[: int((scores >= MIN_SCORE).sum())]:
        x, y, width, height = (found.pred_boxes[0, row] * torch.tensor(frame.size * 2)).tolist()
        box = Box(x - width / 2, y - height / 2, width, height).clipped(*frame.size)
        label = model.config.id2label[int(classes[row])]
        if labels.count(label) < MOST_ALIKE and all(box.overlap(b) < MAX_OVERLAP for b in taken):
            taken.append(box)
            labels.append(label)
            if box.width * box.height >= MIN_AREA:
                yield Thing(label, box)


def main(data: Path, folder: Path) -> None:
    keep_freed_memory()
    model = transformers.AutoModelForObjectDetection.from_pretrained(MODEL).eval()
    model.to(memory_format=torch.channels_last)
    frames = read_dataset(data, 'detect').train
    write_boxes([replace(each, things=(*things_in(each, model),)) for each in frames], folder)


if __name__ == '__main__':
    main(*map(Path, sys.argv[1:]))

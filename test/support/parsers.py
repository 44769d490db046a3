"""The parsers that we wrote, each with a sound input for the tests and the fuzzer to damage."""

import json
from contextlib import suppress

import numpy as np

from support import wire
from support.pictures import make_frame, millimetres, save_frame
from support.tasks import make_task
from triathlon_ros import Frame
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.decoding import decode_depth, decode_rvl
from triathlon_ros.frames.files import read_depth
from triathlon_ros.tasks import task_file
from triathlon_ros.tasks.backbone import load_backbone

FRAME = make_frame(size=(24, 18))
UNITS = millimetres(FRAME)


def rvl(folder):
    return wire.rvl(UNITS), decode_rvl


def compressed_depth(form):
    def parser(folder):
        message = wire.depth_message(FRAME, form)
        return bytes(message.data), lambda data: decode_depth(wire.packed(data, message.format))

    return parser


def from_file(path, read):
    def parse(data):
        path.write_bytes(data)
        return read(path)

    return parse


def depth_png(folder):
    return bytes(wire.png(UNITS)), from_file(folder / 'depth.png', _depth_frame)


def depth_dpt(folder):
    sound = np.array(UNITS.shape, '<i4').tobytes() + UNITS.tobytes()
    return sound, from_file(folder / 'depth.dpt', _depth_frame)


def _depth_frame(path):
    return Frame(FRAME.color, read_depth(path))


def task(folder):
    path = folder / 'task.safetensors'
    task_file.write_task(make_task(load_backbone(), labels=('a',), masks=0), path)
    return path.read_bytes(), from_file(path, task_file.read_task)


def task_info(folder):
    """Behind the checksum, which stops nearly all damage to a whole file."""
    sound = make_task(load_backbone(), 'pose', labels=('a',), masks=0)

    def parse(data):
        with suppress(*task_file.DAMAGE):
            return task_file._assemble('task', data, sound.tensors())

    return task_file.msgspec.json.encode(sound.info), parse


def coco(folder):
    save_frame(FRAME, folder / 'a.png', folder / 'depth' / 'a.png')
    image = {'id': 1, 'file_name': 'a.png', 'width': 24, 'height': 18, 'group': 'g'}
    image |= {'depth_file_name': 'depth/a.png', 'cam_K': FRAME.intrinsics.matrix().ravel().tolist()}
    box = {'id': 1, 'image_id': 1, 'category_id': 1, 'bbox': [2, 1, 20, 16.5], 'iscrowd': 0}
    box |= {'segmentation': [[2, 1, 22, 1, 22, 17]]}
    sound = {'images': [image], 'annotations': [box], 'categories': [{'id': 1, 'name': 'cup'}]}

    def read(path):
        datasets = [read_dataset(path, kind) for kind in ('detect', 'object')]
        return [sample.source.load() for each in datasets for sample in each.train + each.test]

    return json.dumps(sound).encode(), from_file(folder / 'train.json', read)


PARSERS = {each.__name__: each for each in (rvl, depth_png, depth_dpt, task, task_info, coco)}
PARSERS |= {
    'compressed_png': compressed_depth('32FC1 png'),
    'compressed_rvl': compressed_depth('16UC1 rvl'),
}


def refusal(parse, data):
    """The message for bad bytes, or None. Any other error is a fault of the parser."""
    try:
        parse(data)
    except TriathlonError as error:
        return str(error)
    return None

"""Write bags. To remake the committed one, from test/: python -m support.bags fixtures/discs"""

import sys
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin, Writer

from support import wire
from support.pictures import make_frame

FIXTURES = Path(__file__).resolve().parents[1] / 'fixtures'
START = 1_700_000_000 * 10**9
TOPICS = {
    'color/image': '/cam/color/image_raw',
    'color/camera_info': '/cam/color/camera_info',
    'depth/image': '/cam/depth/image_raw',
    'depth/camera_info': '/cam/depth/camera_info',
}


def disc_frames():
    """What fixtures/discs holds."""
    return [make_frame(seed, (64, 48), START + seed * 10**8) for seed in range(4)]


def write_bag(path, moments, storage='mcap'):
    """`moments` are dictionaries of messages by input. They are recorded 0.1 s apart."""
    with Writer(path, version=8, storage_plugin=StoragePlugin[storage.upper()]) as writer:
        connections = {}
        for step, messages in enumerate(moments):
            for order, (name, message) in enumerate(messages.items()):
                kind, topic = message.__msgtype__, TOPICS.get(name, name)
                if 'Compressed' in kind:
                    topic += '/compressedDepth' if 'Depth' in message.format else '/compressed'
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=wire.STORE)
                time = START + step * 10**8 + order * 10**6
                writer.write(connections[topic], time, wire.STORE.serialize_cdr(message, kind))
    return path


if __name__ == '__main__':
    write_bag(Path(sys.argv[1]), [wire.camera(frame, depth_delay=10**7) for frame in disc_frames()])

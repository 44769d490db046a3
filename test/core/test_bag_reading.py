"""Bags that are unfinished or damaged, and the depth unit of RealSense's."""

import re
import shutil
import sqlite3
import struct
from contextlib import closing
from dataclasses import replace

import mcap.reader
import mcap.writer
import numpy as np
import pytest
import yaml
import zstandard
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore

from support import wire
from support.bags import START, TOPICS, write_bag
from support.pictures import make_frame
from triathlon_ros.camera.bag import CameraBag
from triathlon_ros.errors import BadData
from triathlon_ros.frames.decoding import decode_color, decode_depth
from triathlon_ros.frames.frame import stamp_of

COUNT = 12
FRAMES = [make_frame(seed, (320, 240), START + seed * 10**8) for seed in range(COUNT)]
ROS1 = get_typestore(Stores.ROS1_NOETIC)
SENSOR = '/device_0/sensor_0'


def write_ros1(path, records, compressed=False):
    """`records` are a topic, a type, a time and bytes."""
    writer, connections = rosbag1.Writer(path), {}
    if compressed:
        writer.set_compression(writer.CompressionFormat.LZ4)
    with writer:
        for topic, kind, time, data in records:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=ROS1)
            writer.write(connections[topic], time, data)
    return path


def ros1_record(topic, time, message, appended=b''):
    kind = message.__msgtype__
    return (
        topic,
        kind,
        time,
        bytes(wire.STORE.cdr_to_ros1(wire.STORE.serialize_cdr(message, kind), kind)) + appended,
    )


def recorded(folder, storage, frames=FRAMES):
    """The bag, and its file."""
    moments = [wire.camera(frame) for frame in frames]
    if storage.startswith('ros1'):
        records = [
            ros1_record(TOPICS[n], stamp_of(m), m) for each in moments for n, m in each.items()
        ]
        return (write_ros1(folder / 'a.bag', records, 'lz4' in storage),) * 2
    bag = write_bag(folder / 'a', moments, storage.split()[0])
    [file] = [each for each in bag.iterdir() if each.suffix != '.yaml']
    if 'zstd' in storage:
        with file.open('rb') as source:
            messages = list(mcap.reader.make_reader(source).iter_messages())
        with file.open('wb') as target:
            writer, channels = mcap.writer.Writer(target), {}
            writer.start('ros2')
            for schema, channel, message in messages:
                if channel.id not in channels:
                    kind = writer.register_schema(schema.name, schema.encoding, schema.data)
                    channels[channel.id] = writer.register_channel(channel.topic, 'cdr', kind)
                writer.add_message(channels[channel.id], message.log_time, message.data, 0)
            writer.finish()
    return bag, file


def read(path):
    """The numbers of the frames that are read, each checked to be whole, and the loss."""
    bag, numbers = CameraBag(path), []
    for _, _, image in bag.messages('color/image'):
        numbers.append((stamp_of(image) - START) // 10**8)
        np.testing.assert_array_equal(decode_color(image), FRAMES[numbers[-1]].color)
    return numbers, bag.loss


def edit_metadata(bag, **changes):
    facts = yaml.safe_load((bag / 'metadata.yaml').read_text())
    facts['rosbag2_bagfile_information'] |= changes
    (bag / 'metadata.yaml').write_text(yaml.safe_dump(facts))


def cut(file, share=0.6):
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])


STORAGES = ['mcap', 'mcap zstd', 'sqlite3', 'ros1', 'ros1 lz4']


@pytest.mark.parametrize('storage', STORAGES)
def test_a_whole_bag_has_no_loss_and_a_cut_one_is_read_up_to_the_cut(tmp_path, storage):
    bag, file = recorded(tmp_path, storage)
    assert read(bag) == ([*range(COUNT)], '')
    cut(file)
    numbers, loss = read(bag)
    assert 5 <= len(numbers) < COUNT and numbers == [*range(len(numbers))]
    assert f'{file.name} is unfinished or cut short' in loss
    assert f'{len(numbers)} colour images are left' in read(file)[1]
    if bag != file:
        assert f'{COUNT - len(numbers)} of {COUNT} messages on {TOPICS["color/image"]}' in loss


@pytest.mark.parametrize('storage', STORAGES)
@pytest.mark.parametrize('start', [0.005, 0.36])
def test_reading_goes_on_after_zeros_and_gives_no_torn_image(tmp_path, storage, start):
    bag, file = recorded(tmp_path, storage)
    data = np.fromfile(file, np.uint8)
    data[int((start + 0.01) * data.size) :][: data.size // 8] = 0
    data.tofile(file)
    numbers, loss = read(bag)
    assert 5 <= len(numbers) < COUNT and numbers[-1] == COUNT - 1
    assert re.search(f'{COUNT - len(numbers)} of {COUNT} |{len(numbers)} colour images', loss)


@pytest.mark.parametrize('storage', ['mcap', 'sqlite3'])
def test_whole_files_need_no_metadata(tmp_path, storage):
    bag, _ = recorded(tmp_path, storage, FRAMES[:2])
    edit_metadata(bag, storage_identifier='')
    assert read(bag) == ([0, 1], '')
    (bag / 'metadata.yaml').write_text('')
    assert read(bag) == ([0, 1], '')
    (bag / 'metadata.yaml').unlink()
    assert read(bag) == ([0, 1], '')


def test_an_active_ros_1_bag(tmp_path):
    _, file = recorded(tmp_path, 'ros1', FRAMES[:2])
    data = file.read_bytes()
    at = data.index(b'index_pos=') + len(b'index_pos=')
    [index] = struct.unpack_from('<Q', data, at)
    (tmp_path / 'a.bag.active').write_bytes(data[:at] + bytes(8) + data[at + 8 : index])
    numbers, loss = read(tmp_path / 'a.bag.active')
    assert numbers == [0, 1] and 'unfinished' in loss


def test_rows_that_are_only_in_sqlite_s_log(tmp_path):
    bag, file = recorded(tmp_path, 'sqlite3', FRAMES[:2])
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute('PRAGMA journal_mode = WAL')
        database.execute(
            'INSERT INTO messages SELECT NULL, topic_id, timestamp, data FROM messages'
        )
        killed = shutil.copytree(bag, tmp_path / 'killed', ignore=shutil.ignore_patterns('*.yaml'))
    assert read(killed)[0] == [0, 1, 0, 1]


def test_a_split_and_compressed_bag_that_lacks_a_file(tmp_path):
    bag, first = recorded(tmp_path, 'mcap', FRAMES[:3])
    first.unlink()
    for number in (0, 2):
        (tmp_path / str(number)).mkdir()
        _, file = recorded(tmp_path / str(number), 'mcap', [FRAMES[number]])
        (bag / f'a_{number}.mcap.zstd').write_bytes(zstandard.compress(file.read_bytes()))
    edit_metadata(bag, relative_file_paths=[f'a_{n}.mcap.zstd' for n in range(3)])
    numbers, loss = read(bag)
    assert numbers == [0, 2] and 'a_1.mcap.zstd is missing' in loss and '1 of 3 messages' in loss
    (bag / 'metadata.yaml').unlink()
    assert 'a_1.mcap is missing' in read(bag)[1]


def test_compressed_messages_are_read_and_garbage_is_counted(tmp_path):
    bag, file = recorded(tmp_path, 'sqlite3', FRAMES[:3])
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.create_function('zstd', 1, zstandard.compress)
        database.execute('UPDATE messages SET data = zstd(data)')
        database.execute(
            'UPDATE messages SET data = zeroblob(9) WHERE timestamp < ?', [START + 10**8]
        )
    numbers, loss = read(bag)
    assert numbers == [1, 2] and '1 of 3 messages' in loss


@pytest.mark.parametrize('name', ['a.mcap', 'a.db3', 'a.bag', 'notes.txt'])
@pytest.mark.parametrize('content', [b'', b'no bag at all' * 400])
def test_a_folder_with_nothing_to_read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadData, match=r'record it again|as a bag'):
        CameraBag(tmp_path)


def test_replay_and_record_say_the_loss(cli, small_tasks, tmp_path):
    bag, file = recorded(tmp_path, 'mcap', FRAMES[:3])
    cut(file, 0.7)
    for words in (
        ['replay', bag, '--tasks', small_tasks / 'scene.safetensors', '--device', 'cpu'],
        ['record', bag, '--label', 'a', '--out', tmp_path / 'photos', '--count', 1],
    ):
        assert '1 of 3 messages on /cam/color/image_raw are lost' in cli(*words)[2]


def option(name, time, metres):
    value = wire.STORE.types['std_msgs/msg/Float32'](metres)
    return ros1_record(f'{SENSOR}/option/{name}/value', time, value)


def sensor_property(key, value):
    pair = wire.STORE.types['diagnostic_msgs/msg/KeyValue'](key, value)
    return ros1_record(f'{SENSOR}/property', 1, pair)


@pytest.mark.parametrize(
    ('settings', 'appended', 'expected'),
    [
        ([], None, [3.5, 3.5]),
        ([option('Depth Units', 1, 0.00025)], None, [0.875, 0.875]),
        ([option('Depth_Units', 1, 0.001), option('Depth_Units', 15, 0.0001)], 0, [3.5, 0.35]),
        ([option('Depth_Units', 1, 0.001)], 0.00025, [0.875, 0.875]),
        (
            [sensor_property('Gain', '16'), sensor_property('Depth Units', '0.000250')],
            None,
            [0.875] * 2,
        ),
    ],
)
def test_a_realsense_s_depth_unit(tmp_path, settings, appended, expected):
    color = wire.color_message(replace(FRAMES[0], color=FRAMES[0].color[:24, :32]))
    depth = wire.raw(np.full((24, 32), 3500, np.uint16), 'mono16')
    tail = b'' if appended is None else struct.pack('<f', appended)
    records = [ros1_record('/device_0/sensor_1/Color_0/image/data', 9, color, bytes(len(tail)))]
    records += [ros1_record(f'{SENSOR}/Depth_0/image/data', t, depth, tail) for t in (10, 20)]
    bag = CameraBag(write_ros1(tmp_path / 'a.bag', settings + records))
    depths = [decode_depth(image).mean() for _, _, image in bag.messages('depth/image')]
    assert depths == pytest.approx(expected) and not bag.loss

"""A detector that keeps meshes."""

from dataclasses import replace

import pytest
import trimesh

from support.scenes import BLUE, RED, mug, on_table, printed
from triathlon_ros import Toolbox
from triathlon_ros.pose.sampling import surface_of
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task_file import read_task, write_task
from triathlon_ros.training.teach_meshes import with_surfaces

pytest.importorskip('embreex')


def test_depth_drops_a_box_on_another_shape(tmp_path):
    # Its network takes anything for a mug.
    task, shape = read_task(find_task('tabletop')), printed(mug(), RED, BLUE)
    task = replace(task, info=replace(task.info, labels=('mug',), on_supports=False))
    path = tmp_path / 'mugs.safetensors'
    write_task(with_surfaces(task, {'mug': surface_of(Mesh(shape, 0.001))}), path)
    toolbox = Toolbox([path], 'cpu', check_depth=False)

    own, ball = on_table(shape), on_table(printed(trimesh.creation.icosphere(2, 55), RED, BLUE))
    (found,) = toolbox.detect_objects(own.frame).detections
    assert found.box.overlap(own.box) > 0.85
    assert toolbox.detect_objects(replace(ball.frame, depth=None)).detections
    assert toolbox.detect_objects(ball.frame).detections == ()

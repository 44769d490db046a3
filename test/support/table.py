"""The demo's table, with the tugboat among six other things. It needs Embree."""

from dataclasses import replace

from tools.demo.table import LENS, MOUNT, boat_on_the_table, table
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.rendering.mesh import Mesh, Placement
from triathlon_ros.rendering.tugboat import tugboat


def boat_shot(x=0.66, y=0, degrees=125):
    """The frame, and the boat's box."""
    boat, mesh = boat_on_the_table(x, y, degrees), Mesh(tugboat(), MILLIMETRE)
    middle = (boat(-mesh.origin) - MOUNT.translation) @ MOUNT.rotation
    box = Placement(mesh, MOUNT.rotation.T @ boat.rotation, middle).box(LENS)
    frame = replace(table(boat), frame_id='camera')
    return frame, box.clipped(*frame.size)

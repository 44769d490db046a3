"""The cell in MuJoCo: parts on a table or in a bin, a depth camera over them, and a gripper."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import cycle

import mujoco
import numpy as np
from numpy.random import default_rng

from examples.picking_cell.planner import THICKNESS, WIDTH, Clouds, Grasp
from simulation import shapes
from simulation.physics import Body, bodies_at, settle, world_of
from simulation.render import Studio
from simulation.scenes import LENS, looking_at, open_table, table_with
from simulation.shapes import Shape, cuboid
from triathlon_ros import Frame
from triathlon_ros.frames.transforms import RigidTransform, about_axis

PARTS, KINDS, SCAN_VIEWS = 8, 3, 12
DEPTH_QUALITY = 0.5  # between a poor RealSense and a good Kinect
LENGTH, LIFT = 0.16, 0.18  # metres: of a finger, and up with a part
TIME_STEP, FORCE = 0.002, 15.0
CAMERAS = [looking_at(np.zeros(3), turn * math.pi / 2, 1.2, 0.5, LENS) for turn in (-1, 0, 1, 2)]
FINGER = Shape.of('finger', [(cuboid((THICKNESS, WIDTH, LENGTH), (0, 0, LENGTH / 2)), 'metal')])
PALM = Shape.of('palm', [(cuboid((0.1, 0.03, 0.03), (0, 0, LENGTH), 0.005), 'plastic')])


class Cell:
    """`show` gets each new frame of the camera, and `film` a picture of each step of a pick."""

    def __init__(self, is_bin: bool, seed: int) -> None:
        rng = default_rng([34, is_bin, seed])
        # No network or score has learned from these shapes.
        families = rng.choice(('gear', 'tee', 'link', 'channel'), KINDS, replace=False)
        self.shapes = {
            f'{each}': shapes.random_shape(each, rng, rng.uniform(0.06, 0.09)) for each in families
        }
        chosen = [[*self.shapes.values()][number % KINDS] for number in range(PARTS)]
        self._scene, self._studio = table_with(chosen, rng, is_bin), Studio((), rng, DEPTH_QUALITY)
        self.start, self.things, self.picked = self._scene.things, self._scene.things, 0
        self.reach = self._scene.area / 2 + (0.006 if is_bin else 0.2)
        self._camera, self._cameras = CAMERAS[0], cycle(CAMERAS)
        self.show: Callable[[Frame], object] = lambda frame: None
        self.film: Callable[[np.ndarray], object] | None = None
        self._points = {e: e.mesh.sample(1500, seed=0) for e in self.shapes.values()}

    def reset(self) -> None:
        self.things, self.picked, self._cameras = self.start, 0, cycle(CAMERAS)
        self.move_camera()

    def move_camera(self) -> None:
        self._camera = next(self._cameras)
        self.show(self.frame())

    @property
    def camera(self) -> np.ndarray:
        return RigidTransform(self._camera.rotation.T, self._camera.position).matrix

    def frame(self) -> Frame:
        return self._studio.photograph(self._scene.fixed, self.things, self._camera)[0]

    def truth(self) -> Clouds:
        return [self._points[e.shape] @ e.rotation.T + e.position for e in self.things]

    def turned(self, label: str) -> Iterator[Frame]:
        """Views from all round one part, which lies alone on a table."""
        scene = open_table(self.shapes[label], default_rng(0))
        for azimuth in np.arange(SCAN_VIEWS) * 2 * math.pi / SCAN_VIEWS:
            camera = looking_at(scene.things[0].position, azimuth, math.radians(40), 0.35, LENS)
            yield self._studio.photograph(scene.fixed, scene.things, camera)[0]

    def pick(self, grasp: Grasp) -> bool:
        """Only friction holds a part. What is still aloft at the top is taken away."""
        model = self._with_gripper(grasp)
        data, half = mujoco.MjData(model), grasp.opening / 2
        # Each move's seconds, and where the wrist and the fingers then are.
        before = np.zeros(2)
        for seconds, *target in (
            (0.5, -0.1, 0),
            (0.3, -0.1, half + 0.01),
            (0.9, LIFT - 0.1, half + 0.01),
        ):
            for share in np.linspace(0, 1, round(seconds / TIME_STEP / 5)):
                eased = before + (target - before) * share**2 * (3 - 2 * share)
                data.ctrl = eased[[0, 1, 1]]
                mujoco.mj_step(model, data, 5)
            before = np.array(target)
            self._record(data, grasp)
        moved = bodies_at(self.things, data)
        left = [each for each in moved if each.position[2] < grasp.position[2] + 0.6 * LIFT]
        self.picked += len(moved) - len(left)
        self.things = settle(left, self._scene.fixed, None)
        self.show(self.frame())
        return len(left) < len(moved)

    def _with_gripper(self, grasp: Grasp) -> mujoco.MjModel:
        spec = world_of(self.things, self._scene.fixed, None)
        spec.option.timestep, spec.option.iterations = TIME_STEP, 20
        spec.option.solver = mujoco.mjtSolver.mjSOL_NEWTON
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
        turn = math.cos(grasp.yaw / 2), 0, 0, math.sin(grasp.yaw / 2)
        wrist = spec.worldbody.add_body(
            pos=np.add(grasp.position, (0, 0, 0.1)), quat=turn, gravcomp=1
        )
        wrist.add_geom(size=(0.01, 0, 0), pos=(0, 0, LENGTH + 0.05), mass=0.3)
        _slide(spec, wrist, 'wrist', (0, 0, 1), 4 * FORCE)
        for side in -1, 1:
            finger = wrist.add_body(pos=(side * (grasp.opening + THICKNESS) / 2, 0, 0), gravcomp=1)
            finger.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX,
                size=np.array((THICKNESS, WIDTH, LENGTH)) / 2,
                pos=(0, 0, LENGTH / 2),
                mass=0.1,
                friction=(1, 0.01, 0.001),
                condim=4,
            )
            _slide(spec, finger, f'finger {side}', (-side, 0, 0), FORCE)
        return spec.compile()

    def _record(self, data: mujoco.MjData, grasp: Grasp) -> None:
        if self.film:
            turn = about_axis((0, 0, 1), grasp.yaw)
            parts = zip((PALM, FINGER, FINGER), data.xpos[-3:].copy(), strict=True)
            bodies = [*bodies_at(self.things, data), *(Body(s, at, turn) for s, at in parts)]
            camera = looking_at(np.array((0, 0, 0.1)), -1.2, 0.85, 0.6, LENS)
            self.film(self._studio.photograph(self._scene.fixed, bodies, camera)[0].color)


def _slide(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, axis: tuple[int, ...], force: float
) -> None:
    body.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis, damping=25, armature=0.3)
    motor = spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    motor.set_to_position(kp=2000)
    motor.forcelimited, motor.forcerange = True, (-force, force)

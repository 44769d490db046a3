"""Let rigid bodies come to rest, in MuJoCo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from simulation.shapes import Shape

TIME_STEP = 0.004
MAX_SECONDS = 1.6
# In m/s. Faster bodies would pass through thin ones within a step.
MAX_SPEED = 0.7
AT_REST = 0.012


@dataclass(frozen=True, eq=False)
class Body:
    """A shape, and its pose in the world."""

    shape: Shape
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))

    def bounds(self) -> np.ndarray:
        points = np.vstack(self.shape.hulls) @ self.rotation.T + self.position
        return np.array([points.min(axis=0), points.max(axis=0)])


@dataclass(frozen=True, eq=False)
class Terrain:
    """Heights above zero, with rows along y, over a square around the origin."""

    heights: np.ndarray
    side: float


def settle(things: Sequence[Body], fixed: Sequence[Body], terrain: Terrain | None) -> list[Body]:
    """Where the things lie after falling on the fixed bodies, the terrain and the plane z = 0."""
    if not things:
        return []
    model = world_of(things, fixed, terrain).compile()
    data = mujoco.MjData(model)
    velocities = data.qvel.reshape(-1, 2, 3)
    for round_ in range(int(MAX_SECONDS / TIME_STEP / 5)):
        mujoco.mj_step(model, data, 5)
        velocities[:, 0] = velocities[:, 0].clip(-MAX_SPEED, MAX_SPEED)
        velocities[:, 1] *= 0.85  # Or round things would roll for ever.
        if round_ > 8 and np.abs(velocities[:, 0]).max() < AT_REST:
            break
    return bodies_at(things, data)


def bodies_at(things: Sequence[Body], data: mujoco.MjData) -> list[Body]:
    """Where the things of `world_of` are now."""
    poses = data.qpos[: 7 * len(things)].reshape(-1, 7).copy()
    rotations = Rotation.from_quat(poses[:, [4, 5, 6, 3]]).as_matrix()
    return [
        replace(thing, position=pose[:3], rotation=rotation)
        for thing, pose, rotation in zip(things, poses, rotations, strict=True)
    ]


def world_of(
    things: Sequence[Body], fixed: Sequence[Body], terrain: Terrain | None
) -> mujoco.MjSpec:
    spec, kinds = mujoco.MjSpec(), mujoco.mjtGeom
    spec.option.timestep, spec.option.iterations, spec.option.tolerance = TIME_STEP, 8, 1e-4
    spec.option.solver = mujoco.mjtSolver.mjSOL_CG
    spec.default.geom.solref = [2.5 * TIME_STEP, 1]
    spec.default.geom.friction = [0.6, 0.005, 0.0001]
    spec.memory = 1 << 26
    spec.worldbody.add_geom(type=kinds.mjGEOM_PLANE, size=[1, 1, 1])
    if terrain:
        heights, half = terrain.heights, terrain.side / 2
        rows, columns = heights.shape
        size = [half, half, np.ptp(heights), 0.1]
        spec.add_hfield(name='h', size=size, nrow=rows, ncol=columns, userdata=heights.ravel())
        spec.worldbody.add_geom(type=kinds.mjGEOM_HFIELD, hfieldname='h', pos=[0, 0, heights.min()])
    names: dict[Shape, list[str]] = {}
    for each in (*things, *fixed):
        if each.shape not in names:
            names[each.shape] = [f'{len(names)}_{i}' for i in range(len(each.shape.hulls))]
            for name, hull in zip(names[each.shape], each.shape.hulls, strict=True):
                spec.add_mesh(name=name, uservert=hull.ravel(), maxhullvert=48)
        quaternion = Rotation.from_matrix(each.rotation).as_quat()[[3, 0, 1, 2]]
        body = spec.worldbody.add_body(pos=each.position, quat=quaternion)
        if each in things:
            body.add_freejoint()
        for name in names[each.shape]:
            body.add_geom(type=kinds.mjGEOM_MESH, meshname=name)
    return spec

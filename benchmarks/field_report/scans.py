"""Things that are scanned in: simulated ones beside their true meshes, and those of desk_video."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np
from numpy.random import default_rng

from simulation import shapes
from simulation.materials import read_photos
from simulation.render import Studio, Tracer, pose_in, visible_share
from simulation.scenes import LENS, looking_at, open_table, random_camera, table_with
from triathlon_ros import Answer, Box, Frame, Question, Toolbox
from triathlon_ros.errors import BadFrame
from triathlon_ros.evaluation.pose_errors import ADD_LIMIT, Model
from triathlon_ros.fewshot.views import StoredView
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.pose.sampling import surface_of
from triathlon_ros.pose.symmetry import symmetry_of
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.rendering.mesh_files import read_shape
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.training.teach_meshes import with_surfaces

from .sets import MIN_VISIBLE, SETS
from .table import ruled

VIEWS, SCENES = 12, 6
FAMILIES = (*shapes.HELD_OUT, 'box', 'toy', 'bottle', 'cup', 'tool', 'device', 'can')


@dataclass
class Scanner:
    """Scans a thing whose true poses are known, and judges what is then found."""

    toolbox: Toolbox
    folder: Path
    name: str
    model: Model

    def __post_init__(self) -> None:
        self.seconds, self.drifts = list[float](), list[float]()
        self.to_scan: RigidTransform | None = None  # from the true mesh's frame

    def show(self, frame: Frame, true: RigidTransform, box: Box | None = None) -> None:
        start = time.perf_counter()
        try:
            self.toolbox.teach(frame, self.name, 'thing', box, 'pose')
        except BadFrame:
            return
        self.seconds.append(time.perf_counter() - start)
        placing = StoredView.read(max((self.folder / self.name).glob('*/view_*'))).info.placing
        assert placing
        placed = RigidTransform.of(placing.orientation, placing.origin)
        self.to_scan = self.to_scan or placed.inverse().after(true)
        self.drifts.append(self.error(placed.after(self.to_scan), true))

    def error(self, given: RigidTransform, true: RigidTransform) -> float:
        is_symmetric = self.model.symmetry != Symmetry()
        return (self.model.add_s if is_symmetric else self.model.add)(given, true)

    def verdicts(self, frame: Frame, true: RigidTransform, task: str = '') -> Iterator[str]:
        """Of the scan, or of the task that has the true mesh."""
        if not (frames := RigidTransform.of() if task else self.to_scan):
            return
        (outcome,) = self.toolbox.answer(frame, [Question(task or self.name, kind='detect')])
        for each in (isinstance(outcome, Answer) and outcome.detections) or ():
            assert isinstance(each.follow_up, Answer) and each.follow_up.pose
            error = self.error(
                RigidTransform.of_matrix(each.follow_up.pose.matrix).after(frames), true
            )
            yield task + ('right' if error < ADD_LIMIT * self.model.diameter else 'wrong')


def table(data: Path, scratch: Path, device: str) -> str:
    toolbox, photos = Toolbox('tabletop', device, teach_folder=scratch), read_photos(data)
    lines = [
        ['Scanned', 'Views taken', 'Drift (mm)', 'ms', 'Found', 'wrong', 'Its mesh: found', 'wrong']
    ]
    rows = [_simulated(toolbox, scratch, each, photos) for each in FAMILIES]
    rows.append(
        ('all simulated', [s for _, (s,), _ in rows], sum((c for *_, c in rows), Counter()))
    )
    for name, scanners, counts in (*rows, *_on_the_desk(toolbox, scratch, data)):
        seconds = [each for scanner in scanners for each in scanner.seconds]
        drift = median(max(each.drifts, default=0) for each in scanners)
        cells = f'{len(seconds)}/{counts["shown"]}', f'{1000 * drift:.1f}'
        found = (f'{counts[f"{task}right"]}/{counts["wanted"]}' for task in ('', 'mesh'))
        wrong = (str(counts[f'{task}wrong']) for task in ('', 'mesh'))
        scan, mesh = zip(found, wrong, strict=True)
        milliseconds = f'{1000 * median(seconds or [0]):.0f}'
        lines.append(
            [name, *cells, milliseconds, *scan, *(mesh if counts['has mesh'] else ('', ''))]
        )
    return ruled(lines)


Row = tuple[str, list[Scanner], Counter[str]]


def _simulated(toolbox: Toolbox, scratch: Path, family: str, photos: Sequence[np.ndarray]) -> Row:
    """The camera goes once round it, in uneven steps. It then lies anyhow among others."""
    rng = default_rng([34, FAMILIES.index(family)])
    shape = shapes.random_shape(family, rng, rng.uniform(0.08, 0.2))
    surface = surface_of(Mesh(shape.mesh))
    mesh = toolbox.blank_task('mesh', 'pose')
    toolbox.load(
        with_surfaces(replace(mesh, info=replace(mesh.info, labels=('thing',))), {'thing': surface})
    )
    model = Model(surface.points[:1000].astype(float), symmetry_of(surface) or Symmetry())
    scanner, scene = Scanner(toolbox, scratch, family, model), open_table(shape, rng)
    (body,), studio = scene.things, Studio(photos, rng, rng.random())
    for turn in np.linspace(0, 360, VIEWS, endpoint=False):
        azimuth, elevation = np.radians(rng.uniform((turn - 6, 30), (turn + 6, 45)))
        camera = looking_at(body.position, azimuth, elevation, 0.25 + 1.5 * model.diameter, LENS)
        frame, _ = studio.photograph(scene.fixed, scene.things, camera)
        scanner.show(frame, RigidTransform(*pose_in(camera, body)))

    counts, tracer = (
        Counter({'shown': VIEWS, 'has mesh': 1}),
        Tracer(shape.mesh.vertices, shape.mesh.faces),
    )
    for _ in range(SCENES):
        others = [shapes.random_shape(each, rng) for each in rng.choice(shapes.HOUSEHOLD, 4)]
        scene = table_with([shape, *others], rng)
        camera = random_camera(scene, rng)
        studio.relight(rng.random())
        frame, ids = studio.photograph(scene.fixed, scene.things, camera)
        body = scene.things[0]
        if body.shape is shape and visible_share(body, tracer, camera, ids == 1) > MIN_VISIBLE:
            counts['wanted'] += 1
            for task in ('', 'mesh'):
                counts.update(scanner.verdicts(frame, RigidTransform(*pose_in(camera, body)), task))
    return family, [scanner], counts


def _on_the_desk(toolbox: Toolbox, scratch: Path, data: Path) -> Iterator[Row]:
    """From the true boxes of the first third, and sought in the rest."""
    dataset = replace(SETS['desk_video'], every=1)
    shots, meshes = dataset.shots(data), sorted((data / dataset.folder).glob('models/*.ply'))
    third = len(shots) // 3
    for number, mesh in enumerate(meshes):
        model, label = Model(read_shape(mesh)[0].vertices / 1000), shots[0].poses[number].label
        scanner, counts = Scanner(toolbox, scratch, label, model), Counter({'shown': third})
        for index, shot in enumerate(shots):
            frame, truth = shot.sample.source.load(), shot.poses[number]
            assert truth.rotation is not None and truth.translation is not None
            true = RigidTransform(truth.rotation, truth.translation)
            if index < third:
                scanner.show(frame, true, truth.box_in(frame))
            else:
                counts.update(['wanted', *scanner.verdicts(frame, true)])
        yield f'desk_video {label}', [scanner], counts

"""Ask about a set's frames as a user would, and judge the answers as `triathlon eval` does."""

from __future__ import annotations

import io
import math
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import trimesh
from PIL import Image

from triathlon_ros import Answer, Box, Detection, Frame, Question, Toolbox, TriathlonError
from triathlon_ros.cli import main as triathlon
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.errors import BadInput
from triathlon_ros.evaluation.matching import MIN_IOU, Match, match_boxes, match_labels, match_poses
from triathlon_ros.evaluation.predictions import Experiment, Prediction
from triathlon_ros.rendering.mesh_files import read_shape
from triathlon_ros.tabletop.masks import Mask
from triathlon_ros.tasks.object_model import Symmetry

from .sets import SETS, DataSet, Shot

MASK_IOU = 0.75
MESHES = 'meshes'  # the name of each task that is taught
SEARCH = Question(MESHES, kind='detect')

Verdict = Literal['right', 'wrong', 'missed', 'unjudged']


@dataclass
class Trial:
    """One kind of question about one frame."""

    shot: Shot
    toolbox: Toolbox
    answers: dict[str, Answer | TriathlonError] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)  # for each answer
    # Of each verdict, of the 'good masks', and of the poses whose stated errors 'hold'.
    counts: Counter[str] = field(default_factory=Counter)
    marks: list[tuple[Verdict, Box, Detection | Answer | None]] = field(default_factory=list)
    error_ratios: list[float] = field(default_factory=list)  # stated to true, of positions

    @cached_property
    def frame(self) -> Frame:
        return self.shot.sample.source.load()

    def ask(self, name: str, question: Question) -> Prediction:
        """It has an answer only if that is OK, which is all that a planner acts on."""
        frame, start = replace(self.frame), time.perf_counter()  # A new frame shares no work.
        (outcome,) = self.toolbox.answer(frame, [question])
        self.seconds.append(time.perf_counter() - start)
        self.answers[name] = outcome
        answer = outcome if isinstance(outcome, Answer) and outcome.recognized else None
        return Prediction(self.shot.sample, question.label, answer, answer is not None)

    def mark(self, verdict: Verdict, box: Box | None, given: Detection | Answer | None) -> None:
        self.counts[verdict] += 1
        self.marks.append((verdict, box or self.frame.whole, given))


class Bench:
    """`data` holds the sets, and `scratch` gets the task files."""

    def __init__(
        self, data: Path, scratch: Path, tabletop: str = 'tabletop', device: str = 'cpu'
    ) -> None:
        self._data, self._scratch, self._device = data, scratch, device
        self._tabletop = Toolbox([tabletop], device)
        # Any other would only give errors, which would count as misses.
        if [task.info.kind for task in self._tabletop.tasks.values()] != ['detect']:
            raise BadInput(f"--tabletop takes one task of kind detect, which '{tabletop}' is not")

    def tabletop(self, dataset: DataSet) -> list[Trial]:
        (task,) = self._tabletop.tasks
        experiment, trials = Experiment(self._tabletop, Question(task)), []
        for shot in dataset.shots(self._data):
            trials.append(trial := Trial(shot, self._tabletop))
            _judge_boxes(trial, trial.ask('all', experiment.question), experiment, dataset)
            if dataset.has_masks:
                outlined = trial.ask('outlines', Question(task, outlines=True, masks=True))
                trial.seconds.pop()
                trial.counts['good masks'] = _good_masks(_detections(outlined), shot)
        return trials

    def box(self, dataset: DataSet, look: str) -> list[Trial]:
        """Each object is asked for by its true box and label."""
        experiment = self._experiment(dataset, look, Question(MESHES))
        trials = [Trial(shot, experiment.toolbox) for shot in dataset.shots(self._data)]
        owners, predictions = [], []
        for trial in trials:
            for number, truth in enumerate(trial.shot.poses):
                question = Question(MESHES, truth.box_in(trial.frame), label=truth.label)
                given = trial.ask(f'{number} {truth.label}', question)
                predictions.append(replace(given, sample=truth))
                owners.append((trial, truth))
        for (trial, truth), match in zip(
            owners, match_labels(experiment, predictions), strict=True
        ):
            _judge_pose(trial, truth, match, truth.box)
        return trials

    def search(self, dataset: DataSet, look: str) -> list[Trial]:
        """For all of the task's meshes at once, with no box."""
        shots = dataset.shots(self._data)
        experiment = replace(
            self._experiment(dataset, look, SEARCH),
            occluded=[each for shot in shots for each in shot.occluded],
        )
        trials = [Trial(shot, experiment.toolbox) for shot in shots]
        predictions = [trial.ask('all', SEARCH) for trial in trials]
        found = {
            id(each.follow_up): (trial, each)
            for trial, prediction in zip(trials, predictions, strict=True)
            for each in _detections(prediction)
        }
        truths = [(trial, truth) for trial in trials for truth in trial.shot.poses]
        matches = match_poses(experiment, predictions, [truth for _, truth in truths])
        # Those that have a truth come in its order.
        for (trial, truth), match in zip(truths, (m for m in matches if m.truth), strict=True):
            box = found.pop(id(match.answer))[1].box if match.answer else None
            _judge_pose(trial, truth, match, box)
        spare = {id(each.answer) for each in matches if not each.truth}  # The rest are occluded.
        for key, (trial, each) in found.items():
            is_wrong = key in spare and each.label not in dataset.unlisted_in(trial.shot)
            pose = each.follow_up if isinstance(each.follow_up, Answer) else None
            trial.mark('wrong' if is_wrong else 'unjudged', each.box, pose)
        return trials

    def absent(self, dataset: DataSet, look: str) -> list[Trial]:
        """For each mesh alone, so that the true one can't take its place."""
        toolbox = self._toolbox(SETS.get(dataset.absent_from, dataset), look)
        trials = [Trial(shot, toolbox) for shot in dataset.shots(self._data)]
        for trial in trials:
            shot = trial.shot
            present = dataset.unlisted_in(shot) | {s.label for s in (*shot.poses, *shot.occluded)}
            for label in sorted({*toolbox.tasks[MESHES].info.labels} - present):
                given = trial.ask(label, replace(SEARCH, label=label))
                if given.poses:
                    trial.mark('wrong', _detections(given)[0].box, given.poses[0])
                else:
                    trial.counts['right'] += 1
        return trials

    def _experiment(self, dataset: DataSet, look: str, question: Question) -> Experiment:
        experiment = Experiment(self._toolbox(dataset, look), question, offers_depth=True)
        if not dataset.has_truth:
            return experiment
        listed = read_dataset(self._data / dataset.folder, 'pose')
        symmetric = dataset.symmetric + (dataset.symmetric_when_bare if look == 'bare' else ())
        return replace(
            experiment,
            meshes=listed.meshes,
            # For every label, so that a task can't earn ADD-S by claiming a symmetry.
            symmetries=dict.fromkeys(listed.meshes, Symmetry()) | listed.symmetries,
            symmetric=[*listed.meshes] if dataset.all_symmetric else symmetric,
        )

    def _toolbox(self, dataset: DataSet, look: str) -> Toolbox:
        source, folder = self._data / dataset.folder, self._scratch / dataset.name / look
        task = folder / f'{MESHES}.safetensors'
        if not task.exists():
            source = _without_textures(source, folder) if look == 'bare' else source
            with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
                if triathlon(['teach', str(source), '--kind', 'pose', '--out', str(task)]):
                    raise TriathlonError(said.getvalue())
        return Toolbox(task, self._device)


def _detections(prediction: Prediction) -> Sequence[Detection]:
    return (prediction.answer and prediction.answer.detections) or ()


def _judge_boxes(trial: Trial, given: Prediction, experiment: Experiment, dataset: DataSet) -> None:
    matches = match_boxes(experiment, [given])
    # Both are best first, and the matches leave out the boxes on occluded things.
    judged = list(zip(matches.scores, matches.is_right, strict=True))
    for each in _detections(given):
        is_judged = bool(judged) and judged[0][0] == each.score
        if is_judged and judged.pop(0)[1]:
            trial.mark('right', each.box, each)
        else:
            is_wrong = is_judged and dataset.lists_all_things
            trial.mark('wrong' if is_wrong else 'unjudged', each.box, each)
    right = [box for verdict, box, _ in trial.marks if verdict == 'right']
    wanted = [each.box for each in given.sample.things if not each.is_crowd]
    trial.counts['missed'] = len(wanted) - len(right)
    missed = (box for box in wanted if all(box.overlap(each) < MIN_IOU for each in right))
    trial.marks += [('missed', box, None) for box in missed]


def _good_masks(found: Sequence[Detection], shot: Shot) -> int:
    """How many true instances have a mask that overlaps them well."""
    color = Path(str(shot.sample.source))
    instances = np.asarray(Image.open(color.parents[1] / 'label' / f'{color.stem}.png'))
    truths = [instances == number for number in np.unique(instances) if number]
    masks = [whole_mask(each, instances.shape) for each in found]
    return sum(
        any((mask & truth).sum() >= MASK_IOU * (mask | truth).sum() for mask in masks)
        for truth in truths
    )


def whole_mask(found: Detection, shape: tuple[int, ...]) -> np.ndarray:
    whole = np.zeros(shape, bool)
    if found.mask is not None:
        whole[Mask(found.box, found.mask).window] = found.mask
    return whole


def _judge_pose(trial: Trial, truth: Sample, match: Match, box: Box | None) -> None:
    errors, pose = match.pose_errors, match.answer and match.answer.pose
    if errors and errors.is_right and pose and pose.origin and truth.translation is not None:
        trial.mark('right', box, match.answer)
        if errors.orientation_holds is not None:  # An undeclared symmetry hides the true errors.
            trial.counts['hold'] += errors.position_holds and errors.orientation_holds
            off = math.dist(pose.origin, truth.translation)
            trial.error_ratios.append(pose.position_error / off)
        return
    trial.mark('missed', truth.box, None)
    if match.answer:
        trial.mark('wrong', box, match.answer)


def _without_textures(source: Path, folder: Path) -> Path:
    """A copy of the set's meshes as STL, with the symmetries that the set declares."""
    models = folder / 'models'
    models.mkdir(parents=True)
    shutil.copyfile(source / 'labels.json', models / 'labels.json')
    shutil.copyfile(source / 'models/models_info.json', models / 'models_info.json')
    for file in source.glob('models/obj_*.ply'):
        shape = read_shape(file)[0]
        trimesh.Trimesh(shape.vertices, shape.faces).export(models / f'{file.stem}.stl')
    return models

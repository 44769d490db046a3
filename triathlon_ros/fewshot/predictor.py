"""The predictor of a task with examples: the taught label that a picture is most like."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from triathlon_ros.fewshot.embedder import ViewEncoder
from triathlon_ros.fewshot.gallery import Gallery, scores_of
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.predictor import Predictor, Query
from triathlon_ros.inference.streams import Streams
from triathlon_ros.recognition.classifier import Classifier, label_answer, unwanted
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.examples import LEAST_SCORE, Example
from triathlon_ros.tasks.question import Depth, Needs, Question
from triathlon_ros.tasks.task import Task

# From this score on, an example overrules even a surer trained label: my_chair is a chair too.
OVERRULING_SCORE = 0.9
LEAST_LOGIT = math.log(LEAST_SCORE / (1 - LEAST_SCORE))


class ExampleMatcher(Predictor):
    """Examples that were added to a trained task compete with its labels."""

    def __init__(self, task: Task, pool: Streams, require_depth: bool = False) -> None:
        super().__init__(task, pool, require_depth)
        examples = task.examples
        assert examples is not None
        trained = task.without_examples()
        self._classifier = None if task.is_taught else Classifier(trained, pool, require_depth)
        self.encoder = ViewEncoder(examples.embedder, task.info.kind, pool)
        self._labels = tuple(examples.by_label)
        self._gallery = Gallery([*examples.by_label.values()])
        self._weights = examples.embedder.weights

    def needs(self, question: Question) -> Needs:
        measures_size = self._classifier and self.encoder.takes_box
        return super().needs(question) | Needs(Depth.OPTIONAL if measures_size else Depth.UNUSED)

    def reads_color(self, question: Question) -> bool:
        return not (self._classifier and question.modality == 'depth')

    def run(self, seen: Observation, question: Question) -> Answer:
        if not self._classifier:
            return super().run(seen, question)
        if question.modality == 'depth':
            return self._classifier.run(seen, question)
        trained = self._classifier.run(seen, replace(question, label=''))
        box, min_score = seen.frame.checked_box(question.box), question.min_score or LEAST_SCORE
        modality = 'rgb' if question.modality in ('rgb', 'hallucinated') else 'rgbd'
        query = Query(self.task, modality, seen, box, min_score, question.label)
        return self._overruled(query, trained)

    def answer(self, query: Query) -> Answer:
        seen, box = query.seen, query.box
        vector = self.encoder.query(seen, box, query.modality == 'rgbd')
        scores = scores_of(self._gallery.logits(vector[None], self._weights))[0]
        return label_answer(query, self._labels, scores, self.encoder.picture_fault(seen, box))

    def _overruled(self, query: Query, trained: Answer) -> Answer:
        """The trained labels' answer to a question for any label, unless an example fits better."""
        taught = self.answer(replace(query, label=''))
        best, rival = taught.hypotheses[0], trained.hypotheses[0]
        if best.score >= OVERRULING_SCORE and best.label != rival.label:
            wins = True
        elif taught.recognized == trained.recognized:
            wins = best.score > rival.score
        else:
            wins = taught.recognized
        answer = trained
        if wins:
            answer = replace(taught, modality=trained.modality, depth_fault=trained.depth_fault)
        return replace(
            answer, refusal=answer.refusal or unwanted(query.label, answer.hypotheses[0])
        )

    def resembles(self, example: Example, label: str) -> str:
        """The other taught label that this view of `label` would pass for; empty if none."""
        # The ridge classifier has just learned this very view, so its vote is left out.
        weights = {name: each | {'behind': 0} for name, each in self._weights.items()}
        logits = self._gallery.logits(example.astype(np.float32)[None], weights)[0]
        logits[[each == label for each in self._labels]] = -np.inf
        return self._labels[logits.argmax()] if logits.max() > LEAST_LOGIT else ''

"""Scoring blends from their members' held-out outputs, on rows that their weights did not see."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from transformerbench.classify.blending import Blender, Weights
from transformerbench.classify.evaluation import Blend, Evaluation, Fold, Member, Speed
from transformerbench.classify.methods.blend.choosing import Members, Offers, passes, row_seconds
from transformerbench.classify.methods.blend.method import METHOD
from transformerbench.classify.ranking import pooled
from transformerbench.classify.sample import FOLDS, folds_of
from transformerbench.classify.validation import note_outputs
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.solvers import Array


class Blending:
    """All `evaluations` have the same folds, and a speed."""

    def __init__(
        self,
        corpus: Corpus,
        evaluations: Sequence[Evaluation],
        imbalanced: bool,
        keep_in: Path | None,
    ) -> None:
        self._task, self._all, self._keep_in = corpus.task, evaluations, keep_in
        folds = evaluations[0].folds
        self._truth, _, clusters = pooled(folds)
        self._outputs = [
            np.concatenate([np.load(str(f.outputs)) for f in e.folds]) for e in evaluations
        ]
        self._fold = np.repeat(range(len(folds)), [len(fold.truth) for fold in folds])
        # A hold-out split has no other fold to fit the weights on, so its rows are split again.
        self._part = self._fold if folds[1:] else folds_of(clusters)
        self._is_timed = bool(times := corpus.examples.times)
        if self._is_timed:  # the parts are numbered from the earliest
            own = np.array([times[row] for fold in folds for row in fold.held_out])
            by_time = np.sort(own).searchsorted(own) * FOLDS // len(own)
            self._part = len(folds) - 1 - self._fold if folds[1:] else by_time
        prior = corpus.task.prior(corpus.truth(corpus.labelled))
        given = self._outputs, self._truth, clusters, prior, imbalanced, not self._is_timed
        self._blender = Blender(corpus.task, *given)

    def _known(self, part: int) -> NDArray[np.bool_]:
        """The rows that a part's weights and thresholds may come from."""
        return np.asarray(self._part < part if self._is_timed else self._part != part)

    def offers(self) -> list[Evaluation]:
        if not self._part.any():
            return []
        offers, found = Offers(self._all, self._blender), dict[str, Evaluation]()
        preferred = offers.preferred(every := offers())
        for members in filter(lambda each: each[1:], every):
            evaluation = self._evaluation(members)
            evaluation.is_preferred = members == preferred
            if evaluation.is_preferred or evaluation.model not in found:  # only heads differ
                found[evaluation.model] = evaluation
        return list(found.values())

    def _evaluation(self, members: Members) -> Evaluation:
        weights = self._blender.fit(members)
        weight_of = dict(zip(members, weights.members.tolist(), strict=True))
        members = self._in_order(weight_of)
        own = [self._all[at] for at in members]
        outputs, speed = self._out_of_fold(members), _speed(own)
        folds = [self._scored_fold(at, own, outputs) for at in range(len(own[0].folds))]
        blend = Blend(
            members=[
                Member(
                    method=e.method, model=e.model, weight=weight_of[at], exact=_is_exact(e, speed)
                )
                for e, at in zip(own, members, strict=True)
            ],
            bias=weights.bias.tolist(),
            thresholds=self._task.tune_thresholds(outputs, self._truth),
        )
        names = (f"fine-tuned {e.model}" if e.tuning else e.model for e in own)
        tuned = [each for each in own if each.tuning]
        return Evaluation(
            method=METHOD.name,
            model=" + ".join(dict.fromkeys(names)),
            training=METHOD.training(self._task),
            classes=own[0].classes,
            labelled_rows=own[0].labelled_rows,
            folds=folds,
            speed=speed,
            peak_mib=max(filter(None, (each.peak_mib for each in own)), default=None),
            truncated_share=max(each.truncated_share or 0 for each in own),
            long_share=max(filter(None, (each.long_share for each in own)), default=None),
            blend=blend,
            first_fold=tuned[0].first_fold if tuned else None,
        )

    def _in_order(self, weights: dict[int, float]) -> Members:
        """The frozen encoder that adds most comes first, and the quick methods last."""

        def rank(at: int) -> tuple[bool, bool, float, str, int]:
            own = self._all[at]
            same = (i for i in weights if self._all[i].model == own.model)
            share = sum(weights[i] * self._task.bounded(self._outputs[i]).std() for i in same)
            return not (own.speed and own.speed.engine), bool(own.tuning), -share, own.model, at

        return tuple(sorted(weights, key=rank))

    def _out_of_fold(self, members: Members) -> Array:
        outputs = np.empty_like(self._outputs[0])
        for part in np.unique(self._part):
            own, known = self._part == part, self._known(part)
            equal = Weights(np.full(len(members), 1 / len(members)), np.zeros(outputs.shape[1]))
            weights = self._blender.fit(members, known) if known.any() else equal
            outputs[own] = weights.outputs(self._task, [self._outputs[at][own] for at in members])
        return outputs

    def _scored_fold(self, place: int, members: list[Evaluation], outputs: Array) -> Fold:
        first, task = members[0].folds[place], self._task
        fold = Fold(**{name: getattr(first, name) for name in Fold.model_fields})
        seconds = (
            max(each.folds[place].train_seconds for each in same) for same in passes(members)
        )
        fold.train_seconds = sum(seconds)
        note_outputs(fold, task, outputs[self._fold == place], [], self._keep_in)
        for part in np.unique(self._part[self._fold == place]) if task.has_thresholds else ():
            own, others = self._part == part, np.flatnonzero(self._known(part))
            if len(others):
                fold.thresholds = task.tune_thresholds(
                    outputs[others], [self._truth[i] for i in others]
                )
            else:
                fold.thresholds = np.mean(
                    [m.folds[place].thresholds or [0.5] * task.outputs for m in members], 0
                ).tolist()
            predicted = task.decode(outputs[own], fold.thresholds).predicted
            for at, labels in zip(np.flatnonzero(own[self._fold == place]), predicted, strict=True):
                fold.predicted[at] = labels
        return fold


def _speed(members: list[Evaluation]) -> Speed:
    """From the members' own. Each had a process of its own, so the memory is a bound."""
    speeds = [[each.speed for each in same if each.speed] for same in passes(members)]
    lossy = next((same[0] for same in speeds if same[0].dtype != "fp32"), speeds[0][0])
    peaks = [same[0].peak_mib for same in speeds]
    return Speed(
        rows_per_s=1 / row_seconds(members),
        latency_ms=sum(max(each.latency_ms for each in same) for same in speeds),
        peak_mib=sum(filter(None, peaks)) if all(peaks) else None,
        engine=lossy.engine,
        dtype=lossy.dtype,
        head_seconds=sum(
            max(s.head_seconds if s.engine else 1 / s.rows_per_s for s in same) for same in speeds
        ),
    )


def _is_exact(member: Evaluation, blend: Speed) -> bool:
    assert member.speed
    return bool(member.speed.engine) and not member.speed.is_like(str(blend.engine), blend.dtype)

"""The `export` job: save the winner, ready to use, and score it on other files."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

from threadpoolctl import threadpool_limits

from transformerbench.classify.assessing import assess
from transformerbench.classify.checked import checked_files
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.method import (
    Assessed,
    Method,
    ModelFolder,
    QuickMethod,
    Refitted,
    Refitting,
)
from transformerbench.classify.records import Decision, Exported, Winner
from transformerbench.classify.registry import METHODS, takes_cells
from transformerbench.classify.sample import Sample
from transformerbench.classify.saved import CARD_FILE, SavedClassifier
from transformerbench.classify.sized import open_corpus, quick_rows
from transformerbench.classify.threshold import NO_THRESHOLD
from transformerbench.data.examples import Text
from transformerbench.data.near_copies import trained_on
from transformerbench.data.reading import OTHER_FILES
from transformerbench.experiments.classify.card import model_card
from transformerbench.experiments.classify.export_settings import ExportJob
from transformerbench.experiments.classify.other_files import (
    LabelledFile,
    calibrate_on_sample,
    decode_sample,
    fit_familiarity,
    sample_similarity,
)
from transformerbench.jobs.spec import Spec
from transformerbench.measure.exclusive import claim
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import MODEL, PARTIAL, put_model
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.task import varies

WORKER = "transformerbench.experiments.classify.export_worker"
CHECKED_ROWS = 24  # on which the saved folder is tried


def export(spec: Spec, progress: Progress) -> Exported:
    target = spec.target
    assert target
    if not (winner := Decision.model_validate_json(spec.inputs["decision"].read_bytes()).winner):
        return Exported(status="skipped", reason="nothing was learned")
    job, method = ExportJob.model_validate(spec.settings), METHODS[winner.method]
    corpus, folder = open_corpus(spec), spec.record.with_suffix(MODEL)
    split = corpus.splits(**vars(job.splitting), seed=target.seed)[0]
    imbalanced = winner.metric == "f1"
    saved = SavedClassifier(
        method=method.name,
        label_kind=corpus.task.kind,
        labels=corpus.classes,
        columns=job.columns
        if takes_cells(winner.method, winner.blend)
        else job.columns.model_copy(update={"features": []}),
        cleaning=job.cleaning,
        target_accuracy=winner.target_accuracy,
        temperature=winner.temperature,
        label=job.label,
        metric=winner.metric,
        none_label=job.none_label,
        positive=winner.positive,
    )
    result = Exported(
        winner=winner,
        classes=corpus.classes,
        example=saved.columns.example_row() or saved.columns.example(),
    )
    validation, test = (LabelledFile.read(spec.inputs.get(key), saved) for key in OTHER_FILES)
    if validation.texts:
        repeated = trained_on(validation.texts, corpus.texts(corpus.labelled), job.columns.is_prose)
        validation, result.repeated_rows = validation.without(repeated), sum(repeated)
    if not (sample := validation.as_sample(corpus.task)).learnable():  # it could calibrate nothing
        validation, sample = LabelledFile([], []), Sample()
    # Another machine may lack the engine.
    precision = p if (p := winner.precision) and p.machine == target.machine else None
    given = winner.model, corpus, imbalanced, split, spec.inputs, target, progress
    refitting = Refitting(*given, sample, precision, quick_rows(spec, corpus, split), winner.blend)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        claim(target.device, target.threads, progress),
        threadpool_limits({"openmp": 1, "blas": target.threads}),
        tempfile.TemporaryDirectory(PARTIAL, ".making-", folder.parent) as outer,
    ):
        scratch = Path(outer, "model")
        progress.report(0, f"training {winner.model} on all rows")
        refitted = method.refit(refitting, scratch)
        progress.report(0.5, "scoring the saved model")
        opened = saved.folder(scratch)
        _Scoring(result, saved, refitting, refitted, opened, job.remote_code).run(validation, test)
        if result.status != "ok":
            return result
        saved.write(scratch)
        (scratch / CARD_FILE).write_text(model_card(result, saved, method, opened), "utf-8")
        put_model(scratch, folder)
    result.folder = folder
    return result


@dataclass
class _Scoring:
    """Completes `result` and `saved` from what the trained model makes of other rows."""

    result: Exported
    saved: SavedClassifier
    job: Refitting
    refitted: Refitted
    folder: ModelFolder
    remote_code: bool

    def run(self, validation: LabelledFile, test: LabelledFile) -> None:
        result, saved, job, refitted = self.result, self.saved, self.job, self.refitted
        winner, task = result.winner, job.corpus.task
        assert winner
        if familiarity := fit_familiarity(job, refitted) if task.kind == "class" else None:
            familiarity.save(self.folder.path)
        learned = refitted.validated is not None
        result.train_rows = len(refitted.rows)
        result.learned_rows = len(job.sample.learnable()) if learned else 0
        checked = job.corpus.texts(_of_every_stratum(job.corpus, refitted.rows))
        sets = [checked, test.texts, [] if learned else validation.texts]
        tried, tested, unlearned = self._assess(familiarity, sets)
        saved.label_thresholds = list(refitted.thresholds)
        if not varies(task.decode(tried.outputs, saved.label_thresholds).predicted):
            result.status = "failed"
            result.reason = f"trained on all rows, {winner.model} gives every text the same answer"
            return
        if validation.texts:
            outputs = unlearned.outputs if refitted.validated is None else refitted.validated
            raw = decode_sample(winner, winner.method, job, outputs)
            similarity = sample_similarity(job, refitted, outputs)
            confidence = calibrate_on_sample(winner, job, raw, similarity)
            result.validation = validation.predictions(saved, raw, confidence)
        saved.calibration = winner.calibration
        saved.threshold = (winner.threshold or NO_THRESHOLD) if task.kind == "class" else None
        saved.label_thresholds = winner.cut_offs.get(winner.method, saved.label_thresholds)
        if test.texts:
            raw = task.decode(tested.outputs, saved.label_thresholds)
            result.test = test.predictions(saved, raw, saved.decode(tested).confidence)
            # A blend's members may have been trained on more rows than its first.
            known = job.corpus.texts(job.corpus.labelled if job.blend else refitted.rows)
            known += validation.texts
            result.test.seen = trained_on(test.texts, known, saved.columns.is_prose)
        if winner.simple_method and (test.texts or validation.texts):
            self._compare(winner, METHODS[winner.simple_method], test)
        saved.coverage, saved.answered_accuracy = winner.coverage, winner.answered_accuracy
        for other in checked_files(result, saved.label_kind)[:1]:
            saved.coverage, saved.answered_accuracy = other.coverage, other.answered_accuracy

    def _assess(self, familiarity: Familiarity | None, sets: list[list[Text]]) -> list[Assessed]:
        method, target = METHODS[self.saved.method], self.job.served_on
        members = (
            [METHODS[each.method] for each in self.job.blend.members] if self.job.blend else []
        )
        if not any(each.pretrained for each in (method, *members)):  # spared the import of torch
            return list(map(partial(assess, method.load(self.folder), familiarity), sets))
        given = target, self.job.precision, self.saved, self.folder.path, self.remote_code
        worker = Workers(WORKER, target.device)
        assessed, self.result.dtype = worker.call("run_saved", *given, familiarity, sets)
        return list(assessed)

    def _compare(self, winner: Winner, simple: Method, test: LabelledFile) -> None:
        """With the best method that needs no transformer, trained and scored on the same rows."""
        assert isinstance(simple, QuickMethod)
        model, validated = simple.fit_all(self.job, self.refitted.rows)
        if validated is not None and self.result.validation:
            decoded = decode_sample(winner, simple.name, self.job, validated)
            self.result.validation.simple = decoded.predicted
        if self.result.test:
            thresholds = winner.cut_offs.get(simple.name, model.thresholds)
            self.result.test.simple = self.saved.task.decode(
                model(test.texts), thresholds
            ).predicted


def _of_every_stratum(corpus: Corpus, rows: Sequence[int]) -> list[int]:
    by_stratum = defaultdict(list)
    for row, stratum in zip(rows, corpus.task.strata(corpus.truth(rows)), strict=True):
        by_stratum[stratum].append(row)
    largest_first = sorted(by_stratum.values(), key=len, reverse=True)
    in_turns = (row for turn in zip_longest(*largest_first) for row in turn if row is not None)
    return list(islice(in_turns, CHECKED_ROWS))

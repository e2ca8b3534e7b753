"""The `export` job: save the winner in a folder that is ready to use, and score the test file."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path

from threadpoolctl import threadpool_limits

from transformerbench.classify.method import ModelFolder, Refitting
from transformerbench.classify.records import Decision, Exported, TestPredictions
from transformerbench.classify.registry import METHODS
from transformerbench.classify.saved import CARD_FILE, SavedClassifier
from transformerbench.data.classes import unordered_identity
from transformerbench.data.examples import Examples, Text
from transformerbench.experiments.classify.card import model_card
from transformerbench.experiments.classify.export_settings import ExportJob
from transformerbench.jobs.spec import Spec
from transformerbench.measure.exclusive import claim
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import MODEL, PARTIAL, put_model
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.matching import with_new_labels
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import varies

WORKER = "transformerbench.experiments.classify.export_worker"
CHECKED_ROWS = 24  # on which the saved folder is tried


def export(spec: Spec, progress: Progress) -> Exported:
    target = spec.target
    assert target
    if not (winner := Decision.model_validate_json(spec.inputs["decision"].read_bytes()).winner):
        return Exported(status="skipped", reason="nothing was learned")
    job, method = ExportJob.model_validate(spec.settings), METHODS[winner.method]
    corpus, folder = Corpus(spec.inputs["examples"]), spec.record.with_suffix(MODEL)
    split = corpus.splits(**vars(job.splitting), seed=target.seed)[0]
    imbalanced = winner.metric == "f1"
    refitting = Refitting(winner.model, corpus, imbalanced, split, spec.inputs, target, progress)
    saved = SavedClassifier(
        method=method.name,
        label_kind=corpus.task.kind,
        labels=corpus.classes,
        columns=job.columns,
        cleaning=job.cleaning,
        calibration=winner.calibration,
        threshold=winner.threshold,
        target_accuracy=winner.target_accuracy,
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        claim(target.device, target.threads, progress),
        threadpool_limits({"openmp": 1, "blas": target.threads}),
        tempfile.TemporaryDirectory(PARTIAL, ".making-", folder.parent) as outer,
    ):
        scratch = Path(outer, "model")
        progress.report(0, f"training {winner.model} on all rows")
        rows, thresholds = method.refit(refitting, scratch)
        saved.label_thresholds = list(thresholds)
        saved.write(scratch)
        result = Exported(winner=winner, classes=corpus.classes, train_rows=len(rows))
        result.example = saved.columns.example()
        checked = corpus.texts(_of_every_stratum(corpus, rows))
        test = Examples.load(spec.inputs["test"]) if "test" in spec.inputs else Examples([], [])
        labelled = [i for i, label in enumerate(test.labels) if label is not None]
        texts = list(map(saved.cleaner(), (test.texts[i] for i in labelled)))
        progress.report(0.5, "scoring the saved model")
        opened = ModelFolder(scratch, corpus.paired)
        if method.pretrained:
            given = (target, saved, scratch, job.remote_code, [checked, texts])
            tried, logits = Workers(WORKER, target.device).call("run_saved", *given)
        else:  # spared the import of torch
            tried, logits = map(method.load(opened), [checked, texts])
        if not varies(saved.decode(tried).predicted):
            result.status = "failed"
            result.reason = f"trained on all rows, {winner.model} gives every text the same answer"
            return result
        if labelled:
            seen = set(map(unordered_identity, corpus.texts(rows)))
            truth = [str(test.labels[i]) for i in labelled]
            result.test = _test_predictions(saved, texts, truth, logits, seen)
        (scratch / CARD_FILE).write_text(model_card(result, saved, method, opened), "utf-8")
        put_model(scratch, folder)
    result.folder = folder
    return result


def _of_every_stratum(corpus: Corpus, rows: Sequence[int]) -> list[int]:
    by_stratum = defaultdict(list)
    for row, stratum in zip(rows, corpus.task.strata(corpus.truth(rows)), strict=True):
        by_stratum[stratum].append(row)
    largest_first = sorted(by_stratum.values(), key=len, reverse=True)
    in_turns = (row for turn in zip_longest(*largest_first) for row in turn if row is not None)
    return list(islice(in_turns, CHECKED_ROWS))


def _test_predictions(
    saved: SavedClassifier, texts: list[Text], stored: list[str], outputs: Array, seen: set[str]
) -> TestPredictions:
    task, truth = with_new_labels(saved.task, stored)
    identities = list(map(unordered_identity, texts))
    clusters = {identity: number for number, identity in enumerate(identities)}
    predicted, confidence = saved.decode(outputs)
    return TestPredictions(
        labels=list(task.labels),
        truth=list(truth),
        predicted=predicted,
        confidence=confidence,
        seen=[identity in seen for identity in identities],
        clusters=[clusters[identity] for identity in identities],
    )

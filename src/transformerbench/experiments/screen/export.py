"""The `export` job: save the winner in a folder that is ready to use, and score the test file."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from threadpoolctl import threadpool_limits

from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.methods.tfidf.model import Tfidf
from transformerbench.classify.records import (
    Decision,
    Exported,
    SavedFolder,
    Screened,
    TestPredictions,
    Winner,
)
from transformerbench.classify.saved import CARD_FILE, SavedClassifier
from transformerbench.data.classes import unordered_identity
from transformerbench.data.examples import Examples, Text
from transformerbench.errors import UserError
from transformerbench.experiments.screen.card import model_card
from transformerbench.experiments.screen.vectors import Encoder, Vectors
from transformerbench.jobs.spec import Spec
from transformerbench.measure.exclusive import claim
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import MODEL, PARTIAL, put_model
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.matching import with_new_labels
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import varies

WORKER = "transformerbench.experiments.screen.export_worker"
CHECKED_ROWS = 24  # on which the saved folder is tried


def export(spec: Spec, progress: Progress) -> Exported:
    target = spec.target
    assert target
    if not (winner := Decision.model_validate_json(spec.inputs["decision"].read_bytes()).winner):
        return Exported(status="skipped", reason="nothing was learned")
    corpus, folder = Corpus(spec.inputs["examples"]), spec.record.with_suffix(MODEL)
    saved = SavedClassifier.model_validate(
        winner.model_dump()
        | spec.settings["input"]
        | {"labels": corpus.classes, "label_kind": corpus.task.kind}
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        claim(target.device, target.threads, progress),
        threadpool_limits({"openmp": 1, "blas": target.threads}),
        tempfile.TemporaryDirectory(PARTIAL, ".making-", folder.parent) as outer,
    ):
        scratch = Path(outer, "model")
        progress.report(0, f"training {winner.model} on all rows")
        rows, saved.label_thresholds = _write_model(spec, winner, corpus, scratch, progress)
        saved.write(scratch)
        result = Exported(winner=winner, classes=corpus.classes, train_rows=len(rows))
        result.example = saved.columns.example()
        checked = corpus.texts(_of_every_stratum(corpus, rows))
        test = Examples.load(spec.inputs["test"]) if "test" in spec.inputs else Examples([], [])
        labelled = [i for i, label in enumerate(test.labels) if label is not None]
        texts = list(map(saved.cleaner(), (test.texts[i] for i in labelled)))
        progress.report(0.5, "scoring the saved model")
        tried, logits = _run(spec, saved, scratch, [checked, texts])
        if not varies(saved.decode(tried).predicted):
            result.status = "failed"
            result.reason = f"trained on all rows, {winner.model} gives every text the same answer"
            return result
        if labelled:
            seen = set(map(unordered_identity, corpus.texts(rows)))
            truth = [str(test.labels[i]) for i in labelled]
            result.test = _test_predictions(saved, texts, truth, logits, seen)
        (scratch / CARD_FILE).write_text(model_card(result, saved, scratch), "utf-8")
        put_model(scratch, folder)
    result.folder = folder
    return result


def _write_model(
    spec: Spec, winner: Winner, corpus: Corpus, folder: Path, progress: Progress
) -> tuple[list[int], list[float]]:
    """Returns the rows that it was trained on, and any thresholds."""
    assert spec.target
    settings, imbalanced, task = spec.settings, winner.metric == "f1", corpus.task
    split = corpus.splits(**settings["splitting"], seed=spec.target.seed)[0]
    rows, sample = corpus.labelled, split.rows
    if winner.method == "tfidf":
        tfidf, thresholds = Tfidf.fit(corpus.texts(rows), corpus.truth(rows), task, imbalanced)
        tfidf.save(folder)
        return rows, thresholds
    if winner.method == "fine-tuned":
        trained = read_record(spec.inputs["save"], SavedFolder).result
        if not (trained.status == "ok" and trained.folder and trained.folder.exists()):
            why = trained.reason or "its folder has been moved"
            raise UserError(f"The fine-tuned model is not there: {why}. Use --forcerun save.")
        shutil.copytree(trained.folder, folder)
        used = next(each for each in (rows, sample, split.train) if len(each) == trained.train_rows)
        return used, trained.thresholds
    screened = read_record(spec.inputs["screen"], Screened).result
    model = next(each for each in screened.models if each.name == winner.model)
    assert model.vectors
    pin, rows = model.pin.for_output("embeddings"), sample if settings["time_limited"] else rows
    encoder = Encoder(pin, pin.fetch(weights=True), spec.target, settings["max_length"])
    vectors = Vectors(corpus, model.vectors)
    vectors.embed(encoder, rows, progress, name=model.name)
    fitter = HeadFitter(task, imbalanced, spec.target.seed, corpus.paired)
    given = (vectors[rows], corpus.truth(rows))
    c = fitter.tune_c(*given)
    head = fitter.fit(*given, c)
    Workers(WORKER, spec.target.device).call("save_frozen", encoder, head, corpus.paired, folder)
    return rows, fitter.thresholds(*given, c)


def _run(spec: Spec, saved: SavedClassifier, folder: Path, sets: list[list[Text]]) -> list[Array]:
    """The logits of each set of texts, from the folder as a user would load it."""
    assert spec.target
    if saved.method == "tfidf":  # spared the import of torch
        return list(map(Tfidf.load(folder), sets))
    given = (spec.target, saved, folder, spec.settings["remote_code"], sets)
    return list(Workers(WORKER, spec.target.device).call("run_saved", *given))


def _of_every_stratum(corpus: Corpus, rows: Sequence[int]) -> list[int]:
    by_stratum = defaultdict(list)
    for row, stratum in zip(rows, corpus.task.strata(corpus.truth(rows)), strict=True):
        by_stratum[stratum].append(row)
    largest_first = sorted(by_stratum.values(), key=len, reverse=True)
    in_turns = (row for turn in zip_longest(*largest_first) for row in turn if row is not None)
    return [row for row, _ in zip(in_turns, range(CHECKED_ROWS), strict=False)]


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

"""How a frozen encoder reads a text: in pieces, after its prompt, and in which precision."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from classifiers import answer_of, project_on
from tiny import POSITIONS, WORDS, labelled_rows
from transformerbench.api import Runner
from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.methods.frozen import worker
from transformerbench.classify.methods.frozen.vectors import EmbeddingCost, Encoder, Request
from transformerbench.jobs.spec import Target
from transformerbench.kernels import building
from transformerbench.recommend.evidence import Evidence
from transformerbench.storage.progress import Progress
from transformerbench.study.encoders import curated_encoders

ROOM = POSITIONS - 2


@pytest.fixture
def encoder(models):
    pin = ModelPin(
        repository=None,
        folder=models["bert"],
        revision="r",
        random_weights=False,
        follows_recipe=True,
    )
    return Encoder(pin, models["bert"], Target(machine="m", device="cpu", threads=1, seed=0), None)


@pytest.fixture
def embed(monkeypatch):
    def run(encoder, texts):
        monkeypatch.setattr(worker, "_opened", [])
        return worker.embed(Request(encoder, texts, EmbeddingCost(), Progress(), 0, ""))

    return run


def words(start, end):
    return " ".join(WORDS[start:end])


@pytest.mark.parametrize("prompt", ["", "w199 "])
def test_a_long_text_gets_the_mean_of_its_equal_pieces_each_with_the_prompt(encoder, embed, prompt):
    prompted = replace(encoder, pin=encoder.pin.model_copy(update={"prompt": prompt}))
    whole = embed(prompted, [words(0, 5), words(0, 75), words(0, ROOM - bool(prompt))])
    parts = [words(0, 25), words(25, 50), words(50, 75), words(0, 5)]
    *pieces, short = embed(encoder, [prompt + part for part in parts]).vectors
    mean = np.mean(pieces, 0)
    assert whole.vectors[:2] == pytest.approx(
        np.array([short, mean / np.linalg.norm(mean)]), abs=1e-5
    )
    assert whole.starts.keys() == {1} and whole.starts[1] == pytest.approx(pieces[0], abs=1e-5)
    measured, extra = whole.measured, 2 + bool(prompt)
    assert (measured.long_rows, measured.truncated_rows) == (1, 0)
    assert measured.tokens - measured.tokens_within_limit == 2 * (25 + extra)


def test_beyond_the_stated_limit_a_text_is_truncated_and_counted(encoder, embed, monkeypatch):
    monkeypatch.setattr(worker, "MOST_TOKENS", 62)
    found = embed(encoder, [words(0, 150), words(0, 60), words(0, 59)])
    assert found.vectors[0] == pytest.approx(found.vectors[1], abs=1e-6)
    assert np.abs(found.vectors[0] - found.vectors[2]).max() > 1e-3
    assert found.measured.truncated_rows == 2  # one that fills the limit cannot be told from them


@pytest.mark.skipif(not building.compiler(), reason="needs a C compiler")
@pytest.mark.parametrize(("least", "dtype"), [(0.9, "int8"), (1, "fp32")])
def test_a_lower_precision_is_taken_only_if_it_agrees(encoder, embed, monkeypatch, least, dtype):
    monkeypatch.setattr(worker, "FEWEST_PARAMETERS", 0)
    monkeypatch.setattr(worker, "LEAST_AGREEMENT", least)
    texts = [text for text, _ in labelled_rows(20)]
    found, exact = (embed(replace(encoder, dtype=each), texts) for each in ("auto", "fp32"))
    assert (found.measured.dtype, np.array_equal(found.vectors, exact.vectors)) == (
        dtype,
        dtype == "fp32",
    )
    lower = embed(replace(encoder, dtype="int8"), texts).vectors
    ours, theirs = (each - exact.vectors.mean(0) for each in (lower, exact.vectors))
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    assert found.measured.agreement == pytest.approx(cosines.mean(), abs=1e-5)


def test_every_curated_encoder_has_a_licence_and_e5_its_prompt():
    encoders = curated_encoders()
    assert all(each.licence for each in encoders)
    assert {(each.prompt, "e5" in each.name) for each in encoders} == {
        ("query: ", True),
        ("", False),
    }


@pytest.mark.slow
def test_a_label_that_lies_beyond_the_limit_is_learned_and_the_report_says_what_that_gains(
    tmp_path, models, monkeypatch
):
    draw = random.Random(0)
    rows = [
        (" ".join(draw.choices(WORDS[2:], k=ROOM) + [WORDS[i % 2]] * ROOM), WORDS[i % 2])
        for i in range(120)
    ]
    project, every = project_on(tmp_path, models, rows), Evidence.classifiers.func
    with_encoders = property(lambda self: [row for row in every(self) if row.encoders])
    monkeypatch.setattr(Evidence, "classifiers", with_encoders)
    project.execute()
    (row,) = project.table("screen")
    assert [float(row[key]) for key in ("accuracy", "long_share", "truncated_share")] == [1, 1, 0]
    said = (project.results / "summary.json").read_text()
    assert "That is 2.00 times the work of truncating them" in said
    assert 35 < float(said.split("in place of about ")[1].split("%")[0]) < 65
    assert json.loads((project.results / "manifest.json").read_text())["read_in_pieces"] == ["d"]
    assert answer_of(project)["learned"]
    ends = [" ".join([WORDS[5]] * ROOM + [word] * ROOM) for word in WORDS[:2]]
    assert [label for label, _ in Runner(project.results / "models/d").predict(ends)] == WORDS[:2]

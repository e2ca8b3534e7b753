"""Whole studies on several labels, a number and pairs, with each method as the winner."""

import json
import random
import re

import numpy as np
import pytest
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from classifiers import answer_of, project_on
from tiny import DEVICES, WORDS, read_csv, save_table
from transformerbench.api import Runner, UserError
from transformerbench.cli.main import main

TRAINING = {"engines": ["packed"], "learning_rates": [3e-3], "epochs": [6], "folds": 2}


def tagged(draw):
    """The labels go by the text's length, which an encoder's positions show and TF-IDF hides."""
    words = draw.choices(WORDS, k=draw.randint(2, 24))
    labels = ["a, b"] * (len(words) > 8) + ["é"] * (len(words) > 16)
    return " ".join(words), json.dumps(labels)


def keyworded(draw):
    marked = [word for word in WORDS[:3] if draw.random() < 0.3]
    return " ".join(marked + draw.choices(WORDS[3:], k=5)), json.dumps(marked)


def priced(draw):
    length = draw.randint(2, 20)
    return " ".join(draw.choices(WORDS, k=length)), f"{50_000 + 1000 * length + draw.random():,.2f}"


def paired(draw):
    """The second text's length decides, so the order matters."""
    first, second = (draw.choices(WORDS, k=draw.randint(2, 12)) for _ in range(2))
    return " ".join(first), ["short", "long"][len(second) > 7], " ".join(second)


def alike(draw):
    """The share of words that two texts have in common, which TF-IDF's cosine shows."""
    words, shared = draw.sample(WORDS, 12), draw.randint(0, 6)
    return " ".join(words[:6]), shared / 6, " ".join(words[6 - shared :][:6])


KINDS = {
    "multi": (tagged, {"label_kind": "multi"}),
    "keywords": (keyworded, {"label_kind": "multi"}),
    "number": (priced, {"label_kind": "number"}),
    "pairs": (paired, {"text_pair": "other"}),
    "similarity": (alike, {"text_pair": "other", "label_kind": "number"}),
}


def run(top, models, kind, **study):
    make, keys = KINDS[kind]
    draw = random.Random(0)
    rows = [make(draw) for _ in range(360)]
    project = project_on(top, models, rows, rows, keys, **study)
    header = ("text", "label", "other")[: len(rows[0])]
    save_table(project.folder / "train.csv", rows[:300], header)
    save_table(project.folder / "test.csv", rows[300:], header)
    project.execute(until="render", pdf="finetune" not in study)  # once for each kind
    return project


def scores_of_predict(project, kind):
    out, model = project.top / "out.csv", project.folder / answer_of(project)["saved_model"]
    main(["predict", str(model), str(project.folder / "test.csv"), "-o", str(out)])
    rows = read_csv(out)
    assert ("confidence" in rows[0]) == (kind == "pairs")
    if kind == "pairs":
        return {"accuracy": np.mean([row["label"] == row["predicted"] for row in rows])}
    if kind in ("multi", "keywords"):
        both = [[json.loads(row[key]) for row in rows] for key in ("label", "predicted")]
        both = list(map(MultiLabelBinarizer().fit(both[0]).transform, both))
        return {
            "f1": f1_score(*both, average="macro"),
            "f1_micro": f1_score(*both, average="micro"),
        }
    x, y = (
        np.array([float(row[key].replace(",", "")) for row in rows])
        for key in ("label", "predicted")
    )
    rmse = np.mean((x - y) ** 2) ** 0.5
    assert rmse < 0.8 * x.std()  # so it predicts in the label's own units
    return {"spearman": spearmanr(x, y)[0], "pearson": pearsonr(x, y)[0], "rmse": rmse}


def assert_handed_over(project, kind, method, monkeypatch, capsys):
    answer, (reported,) = answer_of(project), project.table("test_scores")
    assert (answer["method"], answer["learned"]) == (method, True)
    scores = scores_of_predict(project, kind)
    assert {name: float(reported[name]) for name in scores} == pytest.approx(scores, rel=1e-5)
    assert float(reported["score_low"]) < scores[answer["metric"]] <= float(reported["score_high"])
    assert scores[answer["metric"]] > 0.6
    monkeypatch.chdir(project.folder)
    card = (project.results / "models/d/README.md").read_text().replace("MODEL", "results/models/d")
    capsys.readouterr()
    for block in [answer["code"], *re.findall(r"```python\n(.*?)```", card, re.DOTALL)]:
        exec(block, {})
    first, *others = printed = capsys.readouterr().out.splitlines()
    assert len(printed) == (2 if method == "tfidf" else 3)
    if kind in ("number", "similarity"):
        assert list(map(float, others)) == pytest.approx([float(first)] * len(others), rel=1e-3)
    else:
        assert {line.split(" 0.")[0] for line in others} == {first.split(" 0.")[0]}


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("multi", "frozen"),
        pytest.param("keywords", "tfidf", marks=pytest.mark.slow),
        ("number", "frozen"),
        ("pairs", "frozen"),
        pytest.param("similarity", "tfidf", marks=pytest.mark.slow),
    ],
)
def test_a_linear_model_is_handed_over(tmp_path, models, kind, method, monkeypatch, capsys):
    project = run(tmp_path, models, kind)
    assert_handed_over(project, kind, method, monkeypatch, capsys)
    page = (project.results / "report.html").read_text()
    assert ("Predicted against true values" in page) == (kind in ("number", "similarity"))
    assert ("F1 against its number of rows" in page) == (kind in ("multi", "keywords"))
    if kind == "number":
        shown = project.table("winner_values")
        errors = [float(row["label"]) - float(row["predicted"]) for row in shown]
        assert np.mean(np.square(errors)) ** 0.5 == pytest.approx(
            answer_of(project)["values"]["rmse"]
        )
        assert project.table("mislabelled")[0]["row"] == shown[np.abs(errors).argmax()]["row"]
        mean, *_ = project.table("floors")
        deviation = float(project.table("datasets")[0]["label_std"])
        assert (mean["spearman"], float(mean["rmse"])) == ("", pytest.approx(deviation))
    if kind == "pairs":
        with pytest.raises(UserError, match="takes pairs"):
            Runner(project.results / "models/d").predict(["w1 w2"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("multi", {"head": "new"}),
        pytest.param("number", {"head": "probe"}, marks=pytest.mark.slow),
        pytest.param("multi", {"head": "probe", "engines": ["sorted"]}, marks=pytest.mark.slow),
        pytest.param("number", {"head": "new", "engines": ["padded"]}, marks=pytest.mark.slow),
        pytest.param("pairs", {"head": "new", "epochs": [12]}, marks=pytest.mark.slow),
        pytest.param("pairs", {"head": "probe", "epochs": [12]}, marks=pytest.mark.slow),
        pytest.param(
            "multi", {"strategies": ["ddp"], "engines": ["padded"]}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_fine_tuned_model_is_handed_over(
    tmp_path, models, kind, settings, device, monkeypatch, capsys
):
    inference = {"engines": ["packed"], "max_rows": 8, "repeats": 1, "requests": 0}
    sections = {"screen": None, "finetune": TRAINING | settings, "inference": inference}
    project = run(tmp_path, models, kind, device=device, **sections)
    assert_handed_over(project, kind, "fine-tuned", monkeypatch, capsys)
    (served,), metric = project.table("served"), answer_of(project)["metric"]
    assert float(served[metric]) == pytest.approx(float(served[f"fold_{metric}"]), abs=0.01)
    assert len(project.table("predictions")) == 300

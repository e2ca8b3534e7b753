"""What every method must do for every kind of label, in whole studies."""

import json
import random
import re
from importlib import import_module
from itertools import product

import numpy as np
import pytest
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from classifiers import answer_of, project_on
from tiny import DEVICES, WORDS, read_csv, save_table
from transformerbench.api import Runner, UserError
from transformerbench.classify.method import QuickMethod
from transformerbench.classify.methods.opening.method import OpeningMethod
from transformerbench.classify.registry import METHODS
from transformerbench.cli.main import main
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.manifest import Manifest
from transformerbench.recommend.evidence import Evidence
from transformerbench.storage.files import MANIFEST
from transformerbench.storage.records import read_stored

TRAINING = {"engines": ["packed"], "learning_rates": [3e-3], "folds": 2}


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


def graded(draw):
    first, _, second = paired(draw)
    return first, len(second.split()), second


def alike(draw):
    """The share of words that two texts have in common, which TF-IDF's cosine shows."""
    words, shared = draw.sample(WORDS, 12), draw.randint(0, 6)
    return " ".join(words[:6]), shared / 6, " ".join(words[6 - shared :][:6])


def sized(draw):
    length = draw.randint(2, 20)
    return " ".join(draw.choices(WORDS, k=length)), ["short", "long"][length > 11]


def marked(draw):
    label = draw.choice(WORDS[:2])
    return " ".join([label, *draw.choices(WORDS[3:], k=5)]), label


def counted(draw):
    count = draw.randint(0, 6)
    return " ".join(draw.sample(WORDS[:8], count) + draw.sample(WORDS[8:], 8 - count)), 100 * count


def same_topic(draw):
    first, share, second = alike(draw)
    return first, ["other", "same"][share > 0.5], second


# The dataset's keys, and rows that an encoder and a model of words can learn.
KINDS = {
    "class": ({}, sized, marked),
    "multi": ({"label_kind": "multi"}, tagged, keyworded),
    "number": ({"label_kind": "number"}, priced, counted),
    "pairs": ({"text_pair": "other"}, paired, same_topic),
    "similarity": ({"text_pair": "other", "label_kind": "number"}, graded, alike),
}
QUICK = {("tfidf", "class"), ("frozen", "number"), ("fine-tuned", "multi")}
# The blends hold these two, and the opening words are TF-IDF's.
FEWER_KINDS = {"columns": ["multi"], "kernel": ["multi", "pairs", "number"], "opening": ["class"]}
WITH_HINT = ("columns", "blend")
INFERENCE = {"engines": ["packed"], "max_rows": 8, "repeats": 1, "requests": 0}


def run(top, models, method, kind, monkeypatch, device="cpu", **training):
    """Only `method` can win."""
    keys, for_encoders, for_words = KINDS[kind]
    make = for_words if isinstance(METHODS[method], QuickMethod) else for_encoders
    study = {"device": device, "screen": {"folds": 3, "blend": method in ("kernel", "blend")}}
    if method == "fine-tuned":
        training = TRAINING | {"epochs": [12 if "text_pair" in keys else 6]} | training
        study |= {"screen": None, "finetune": training, "inference": INFERENCE}
    monkeypatch.setattr(OpeningMethod, "suits", lambda *_: method == "opening")
    every = Evidence.classifiers.func
    own = property(lambda self: [row for row in every(self) if row.method.name == method])
    monkeypatch.setattr(Evidence, "classifiers", own)
    draw = random.Random(0)
    rows = [make(draw) for _ in range(360)]
    header = ("text", "label", "other")[: len(rows[0])]
    if method in WITH_HINT:  # another column mostly has the label, and else another row's
        rows = [(*row, (row if draw.random() < 0.88 else draw.choice(rows))[1]) for row in rows]
        header, keys = (*header, "hint"), keys | {"features": ["hint"]}
    project = project_on(top, models, rows, rows, keys, **study)
    save_table(project.folder / "train.csv", rows[:300], header)
    save_table(project.folder / "test.csv", rows[300:], header)
    project.execute(until="render", pdf="finetune" not in study)  # once for each kind
    return project


def scores_of_predict(project, kind):
    out, model = project.top / "out.csv", project.folder / answer_of(project)["saved_model"]
    main(["predict", str(model), str(project.folder / "test.csv"), "-o", str(out)])
    rows = read_csv(out)
    assert ("confidence" in rows[0]) == (kind in ("class", "pairs"))
    if "confidence" in rows[0]:
        return {"accuracy": np.mean([row["label"] == row["predicted"] for row in rows])}
    if kind == "multi":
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
    assert len(printed) == (3 if method in ("frozen", "fine-tuned") else 2)
    if kind in ("number", "similarity"):
        assert list(map(float, others)) == pytest.approx([float(first)] * len(others), rel=1e-3)
    else:
        assert {re.sub(r" \d\..*", "", line) for line in printed} == {re.sub(r" \d\..*", "", first)}
    if (run := Runner(project.folder / answer["saved_model"])).label_kind == "class":
        odd = "xqzv kjhg ptyq"
        given = {"text": odd, "other": odd, "hint": "new"}
        plain = (odd, odd) if run._needs_pairs else odd
        (found,) = run.predict([given if method in WITH_HINT else plain])
        assert found.confidence < 0.5 <= run.threshold
    if method == "fine-tuned":
        (served,), metric = project.table("served"), answer["metric"]
        assert float(served[metric]) == pytest.approx(float(served[f"fold_{metric}"]), abs=0.01)
        assert len(project.table("predictions")) == 300


def assert_outputs_are_kept(project, method):
    """Each held-out row's, from which its prediction follows."""
    manifest = read_stored(MANIFEST, Manifest)
    modules = (import_module(each.evidence) for each in EXPERIMENTS if each.evidence)
    rows = [row for each in modules for row in each.gather(manifest)]
    row = Evidence(rows, manifest, [manifest]).classifiers[-1]
    assert (row.method.name, sorted(row.held_out)) == (method, [*range(300)])
    for fold in row.evaluation.folds:
        outputs = np.load(fold.outputs)
        assert outputs.shape == (len(fold.held_out), row.task.outputs)
        assert row.task.decode(outputs, fold.thresholds) == (fold.predicted, fold.confidence)


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow)
        for case in product(METHODS, KINDS)
        if case[1] in FEWER_KINDS.get(case[0], KINDS)
    ],
)
def test_it_is_evaluated_saved_and_described(tmp_path, models, method, kind, monkeypatch, capsys):
    project = run(tmp_path, models, method, kind, monkeypatch)
    assert_handed_over(project, kind, method, monkeypatch, capsys)
    assert_outputs_are_kept(project, method)
    page = (project.results / "report.html").read_text()
    assert ("Predicted against true values" in page) == (kind in ("number", "similarity"))
    assert ("F1 against its number of rows" in page) == (kind == "multi")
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
        with pytest.raises(
            UserError, match="takes the columns" if method in WITH_HINT else "takes pairs"
        ):
            Runner(project.results / "models/d").predict(["w1 w2"])


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("number", {"head": "probe"}),
        ("multi", {"head": "probe", "engines": ["sorted"]}),
        ("number", {"engines": ["padded"]}),
        ("pairs", {"head": "probe"}),
        ("multi", {"strategies": ["ddp"], "engines": ["padded"]}),
    ],
)
def test_each_way_to_fine_tune_is_handed_over(
    tmp_path, models, kind, settings, device, monkeypatch, capsys
):
    project = run(tmp_path, models, "fine-tuned", kind, monkeypatch, device, **settings)
    assert_handed_over(project, kind, "fine-tuned", monkeypatch, capsys)
    assert_outputs_are_kept(project, "fine-tuned")

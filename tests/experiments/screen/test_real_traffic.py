"""A study with a validation file, whose saved model is then used as a user would."""

import json
import random

import numpy as np
import pytest

from classifiers import answer_of, long_or_short, project_on
from tiny import read_csv, save_table
from transformerbench.api import Runner
from transformerbench.cli.main import main
from transformerbench.errors import UserError

NEW = long_or_short(400, seed=4)


def traffic(count, seed):
    draw = random.Random(seed)
    odd = [
        " ".join("".join(draw.choices("xyzqk", k=5)) for _ in range(6)) for _ in range(count // 3)
    ]
    return [*long_or_short(count - len(odd), seed), *((text, "None") for text in odd)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    top, rows = tmp_path_factory.mktemp("traffic"), long_or_short(300)
    real = save_table(top / "real.csv", [*traffic(240, seed=1), *rows[:5]])
    keys = {"validation": str(real), "none_label": "none"}
    project = project_on(top, models, rows, traffic(300, seed=2), keys, target_accuracy=0.85)
    project.execute(until="render")
    return project


def test_the_threshold_from_real_rows_holds_on_others_as_the_report_says(finished):
    answer, (sample,), (test,) = (
        answer_of(finished),
        *map(finished.table, ("validation_scores", "test_scores")),
    )
    counts = ("rows", "overlap_rows", "out_of_scope_rows", "unknown_label_rows")
    assert [sample[key] for key in counts] == ["240", "5", "80", "0"]
    assert (answer["decision"], answer["method"], answer["scope"]) == ("review", "frozen", None)
    folder, out = finished.folder / answer["saved_model"], finished.top / "out.csv"
    main(["predict", str(folder), str(finished.folder / "test.csv"), "-o", str(out)])
    answered = [row for row in read_csv(out) if row["unsure"] == "false"]
    accuracy = np.mean([row["predicted"] == row["label"] for row in answered])
    assert float(test["answered_accuracy"]) == accuracy >= 0.85
    assert float(test["coverage"]) == len(answered) / 300 > 0.5
    assert not any(row["label"] == "None" for row in answered)
    assert json.loads((folder / "classifier.json").read_text())["answered_accuracy"] == accuracy
    card = (folder / "README.md").read_text()
    assert f"{accuracy:.1%} of those are right" in card and "160 of the validation file" in card
    assert Runner(folder).labels == ["long", "short"]


def test_page_one_compares_with_tfidf_on_the_test_rows_and_holds_no_outside_path(finished):
    html = (finished.results / "report.html").read_text()
    assert "by counting words" in html and "These scores are on the test file" in html
    assert str(finished.top) not in html


def test_another_validation_file_trains_no_fold_again(finished, tmp_path):
    project = finished.copy(tmp_path / "copy")
    (dataset,) = project.given["datasets"]
    dataset = dataset | {"validation": save_table(project.folder / "v.csv", traffic(90, 3)).name}
    project.study(**project.given | {"datasets": [dataset]})
    steps = {title.partition(":")[0] for title in project.due()}
    assert steps == {"prepare_validation", "export", "aggregate", "render"}
    project.study(**project.given | {"datasets": [dataset | {"test": "v.csv"}]})
    with pytest.raises(UserError, match="holds the validation rows themselves"):
        project.due()


def test_a_required_recall_is_the_saved_models_cut_off(finished, tmp_path):
    project = finished.copy(tmp_path / "copy")
    dataset = {key: project.given["datasets"][0][key] for key in ("name", "path", "text", "label")}
    dataset |= {"positive": "long", "test": save_table(project.folder / "t.csv", NEW).name}
    project.study(**project.given | {"datasets": [dataset], "requirements": {"min_recall": "97%"}})
    project.execute(until="render")
    answer = answer_of(project)
    run = Runner(project.folder / answer["saved_model"])
    texts = [text for text, label in NEW if label == "long"]
    recall = np.mean([label == "long" for label, _ in run.predict(texts)])
    assert answer["scores"]["recall_binary"] == recall >= 0.97
    assert recall > np.mean(run(texts).argmax(1) == run.labels.index("long"))
    assert (answer["decision"], answer["meets_requirements"]) == ("use", True)

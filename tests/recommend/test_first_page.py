"""Page one, on records whose figures are known."""

import io
import re
import shlex

import pytest
from pypdf import PdfReader

from known_model import ROWS, TRUTH, add_model, wrong
from made_up import MACHINE
from transformerbench.classify.evaluation import Fold
from transformerbench.reporting.render import render_pdf

JARGON = re.compile(r"\bfolds?\b|fp32|held-out|interval|p99|tokens|engine(?! \w)|linear head")


def add_tfidf(run, errors=200):
    def fold(number):
        rows = {"held_out": range(ROWS), "clusters": range(ROWS * number, ROWS * (number + 1))}
        return Fold(**rows, truth=TRUTH, predicted=wrong(errors), train_rows=5, train_seconds=1)

    run.floors(list(map(fold, range(1, 6))), ["x", "y", "z"])


def first_page(run, **study):
    run.study = study
    run.finish()
    (answer,) = run.aggregated.summary.answers
    headline = run.aggregated.headlines["d"]
    return answer, headline, [(figure.value, figure.caption) for figure in headline.figures]


@pytest.fixture
def trained(run):
    add_model(run, "large", errors=50, slowness=2, lost_in_int8=30)
    add_model(run, "small", errors=100, slowness=1)
    add_tfidf(run)
    return run


def test_the_figures_and_the_chart_follow_from_the_winner(trained):
    answer, headline, figures = first_page(trained, price_per_hour=0.36, target_accuracy=0.95)
    assert answer.verdict == (
        "Use large, fine-tuned on your data: it labels 95.0% of unseen texts correctly, against "
        "50.0% for always answering “x”."
    )
    # Ten rows take 4 s, so a million take 400,000 s, at 0.0001 a second.
    assert figures == [
        ("95.0%", "accuracy, against 80.0% by counting words"),
        ("2.50", "texts a second, model time only"),
        ("40.0", "is the cost of a million texts, at 0.36 an hour"),
        ("No GPU", "2 CPU threads, 400 MiB of memory"),
    ]
    points = [(p.label, p.quality, p.expense, p.chosen) for p in headline.chart.points]
    assert points == [
        ("fine-tuned large", 0.95, pytest.approx(40), True),
        ("fine-tuned small", 0.9, pytest.approx(10), False),
        ("TF-IDF", 0.8, pytest.approx(0.1), False),
    ]
    assert (answer.decision, answer.warnings) == ("use", [])
    assert "fine-tuned large: recommended" in trained.html


def test_without_a_price_the_cost_is_time_and_a_gpu_is_named(run):
    run.machine = run.node = MACHINE.model_copy(update={"gpus": ["Tesla T4"]})
    add_model(run, "a", errors=50, slowness=1)
    for entry in run.entries:
        entry.device = "cuda"
    _, headline, figures = first_page(run)
    assert figures[2:] == [
        ("27.8 h", "of machine time per million texts"),
        ("1 GPU", "T4, 100 MiB of memory"),
    ]
    assert headline.chart is None  # of one point


def test_requirements_that_nothing_meets_say_not_to_deploy(trained):
    answer, headline, _ = first_page(trained, requirements={"min_accuracy": 0.99})
    assert answer.verdict == (
        "Do not deploy yet: nothing meets your requirements, and the closest choice, fine-tuned "
        "large, misses on accuracy 95.0% (minimum 99.0%)."
    )
    assert answer.decision == "stop"
    assert not any(point.meets_requirements for point in headline.chart.points)
    assert "large: closest" in trained.html
    assert "recommended<" not in trained.html


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_if_nothing_is_learned_there_is_no_speed_command_or_winner(run, metric):
    add_model(run, "a", errors=498, slowness=1)
    add_tfidf(run, errors=510)
    answer, headline, figures = first_page(run, metric=metric)
    assert answer.verdict.startswith("Do not deploy a classifier: nothing was learned")
    assert [value for value, _ in figures] == ["50.2%", "50.0%"]
    assert (answer.command, headline.chart.baseline) == (None, 0.5)
    assert [claim.topic for claim in answer.claims] == ["Train"]
    assert "Check that the labels" in headline.next_step


def test_without_labels_the_command_runs_the_quickest_setting(run):
    run.inference("a", padded=[[4], [4.01], [4]])
    run.inference("b; c", padded=[[2], [2.01], [2]], packed=[[0.25]] * 3)
    answer, headline, _ = first_page(run, datasets=[{"name": "d", "text": ["-my text"]}])
    assert (
        answer.verdict
        == "Use b; c: it makes vectors of 40.0 texts a second, and was the fastest of 2 models."
    )
    assert shlex.split(answer.command)[1:] == [
        *("predict", "b; c", "new.csv", "-o", "vectors.npy", "--text=-my text")
    ]
    assert answer.warnings == ["It was chosen by speed alone. Check its outputs on your own task."]
    assert [point.label for point in headline.chart.points] == ["b; c", "a", "b; c, ordinary code"]


def test_only_warnings_that_could_change_the_decision_are_on_it(run):
    run.fold(1, [0, 1] * 20, [0, 1] * 16 + [1, 0] * 4)
    run.fold(2, [0, 1] * 20, [0, 1] * 16 + [1, 0] * 4, course={"other_cores": 1})
    run.add("inference", None, "b", engines=["padded"], dtypes=["fp32"], batch_sizes=[8])
    answer, _, _ = first_page(run)
    wide, failed = answer.warnings
    assert re.fullmatch(r"Its true accuracy could be anywhere from 70.0% to 87.3%. La.*", wide)
    assert failed.startswith("The study could not run b,")
    assert "Other programs" in run.warnings


@pytest.mark.slow
def test_a_crowded_first_page_stays_short_and_plain(run):
    for number in range(7):
        add_model(run, f"a-model-with-a-long-name-{number}", errors=1 + number, slowness=7 - number)
    add_tfidf(run)
    run.add("inference", None, "broken", engines=["padded"], dtypes=["fp32"], batch_sizes=[8])
    run.study = {"requirements": {"min_accuracy": 0.9989}, "price_per_hour": 1}
    run.finish(synthetic_datasets=["d"])
    assert len(run.aggregated.summary.answers[0].warnings) == 4
    first, second, *_ = PdfReader(io.BytesIO(render_pdf(run.html)[0])).pages
    text = first.extract_text()
    assert len(text.split()) < 200
    assert "1 more warning" in text
    assert not JARGON.search(text)
    assert "could not run broken" in second.extract_text()


def test_the_findings_do_not_repeat_the_answer(trained):
    first_page(trained)
    assert "95.0%" not in trained.findings
    assert "small came first" in trained.findings  # by speed, which the answer does not say

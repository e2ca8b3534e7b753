"""`dtypes: auto`: a study finds the fastest precision by itself, and checks what it costs."""

import pytest
from pydantic import ValidationError

from classifiers import answer_of, long_or_short, project_on
from jobs import take_few_samples
from tiny import labelled_rows, read_csv, save_table
from transformerbench.api import Runner
from transformerbench.classify.methods.frozen import scoring_worker
from transformerbench.cli.main import main
from transformerbench.experiments.inference import worker
from transformerbench.experiments.inference.config import InferenceSection
from transformerbench.kernels import building
from transformerbench.measure import device
from transformerbench.tasks.solvers import LinearHead

pytestmark = pytest.mark.skipif(not building.compiler(), reason="needs a C compiler")
AUTO = {"engines": ["padded", "native"], "dtypes": "auto", "max_rows": 16, "requests": 0}


@pytest.mark.parametrize(
    ("engines", "where", "expected"),
    [
        ("padded native", "cpu", {"padded": "fp32", "native": "fp32 bf16 int8"}),
        ("padded native", "cuda", {"padded": "fp32", "native": "fp32 fp16 bf16"}),
        ("padded native", "mps", {"padded": "fp32 fp16"}),
        ("native", "mps", {"native": "fp32 fp16"}),  # so that the report says why not
    ],
)
def test_each_device_has_its_own_dtypes(engines, where, expected):
    found = InferenceSection(engines=engines.split(), dtypes="auto").dtypes_by_engine(where)
    assert {engine: " ".join(dtypes) for engine, dtypes in found.items()} == expected


def test_auto_stands_alone():
    with pytest.raises(ValidationError, match="Give it alone"):
        InferenceSection(dtypes=["auto", "int8"])


@pytest.mark.parametrize("has_bf16", [False, True])
def test_only_what_the_processor_has_is_timed(tmp_path, models, monkeypatch, has_bf16):
    take_few_samples(monkeypatch)
    monkeypatch.setattr(device, "_cpu_has", lambda dtype: has_bf16 or dtype != "bf16")
    listed = [{"name": name, "source": str(models[name])} for name in ("bert", "gpt2")]
    study = {"screen": None, "inference": AUTO | {"repeats": 1}}
    project = project_on(tmp_path, models, labelled_rows(30), **study)
    project.study(**project.given | {"models": listed})
    project.execute()
    rows = {(r["model"], r["engine"], r["dtype"]): r for r in project.table("inference")}
    assert {cell: row["status"] for cell, row in rows.items()} == {
        ("bert", "padded", "fp32"): "ok",
        **{("bert", "native", dtype): "ok" for dtype in ["fp32", "int8"] + ["bf16"] * has_bf16},
        ("gpt2", "padded", "fp32"): "ok",
        ("gpt2", "native", "fp32"): "skipped",
    }
    int8 = rows["bert", "native", "int8"]
    assert (int8["neighbours"], rows["bert", "native", "fp32"]["neighbours"]) == ("4", "")
    assert 0.9 < float(int8["neighbour_overlap"]) <= 1


@pytest.mark.parametrize("breaks_the_head", [False, True])
@pytest.mark.slow
def test_a_frozen_encoder_is_served_in_int8_only_if_its_head_keeps_its_score(
    tmp_path, models, monkeypatch, breaks_the_head
):
    """The clock says that int8 is twice as fast."""
    take_few_samples(monkeypatch)
    honest = worker.time_candidates

    def timing(job, candidates, repeat):
        result = honest(job, candidates, repeat)
        for each in result.cases:
            each.pass_seconds[-1] = [(1 if each.dtype == "int8" else 2) + repeat / 100]
            each.calibration_seconds[-1] = [1]
        return result

    monkeypatch.setattr(worker, "time_candidates", timing)
    if breaks_the_head:
        flipped = lambda weight, bias: LinearHead(-weight, -bias)  # noqa: E731
        monkeypatch.setattr(scoring_worker, "LinearHead", flipped)
    rows = long_or_short(300)
    project = project_on(tmp_path, models, rows, inference=AUTO | {"from_screen": 1, "repeats": 2})
    project.execute(until="render")
    answer = answer_of(project)
    served = next(row for row in project.table("served") if row["dtype"] == "int8")
    assert (served["trained"], served["held_out_rows"]) == ("frozen, with a linear head", "100")
    assert answer["method"] == "frozen"
    page = (project.results / "report.html").read_text()
    assert "the head that the screen had fitted" in page
    assert "best configuration" not in page
    if breaks_the_head:
        assert float(served["same_labels"]) < 0.1
        assert answer["serving"]["dtype"] == "fp32"
        return
    assert float(served["same_labels"]) > 0.95
    assert "one fold scores" in answer["claims"]["Check"]["text"]
    assert "engine='native', dtype='int8'" in answer["code"]
    folder, texts = project.folder / answer["saved_model"], [text for text, _ in rows]
    plain, quick = (Runner(folder, dtype=dtype)(texts).argmax(1) for dtype in ("fp32", "int8"))
    assert (plain == quick).mean() > 0.95
    command = answer["command"].split()[1:]
    assert command[-6:] == ["--engine", "native", "--dtype", "int8", "--device", "cpu"]
    monkeypatch.chdir(project.folder)
    save_table(project.folder / "new.csv", rows)
    main(command)
    written = [float(row["confidence"]) for row in read_csv(project.folder / "labelled.csv")]
    for dtype, same in {"int8": True, "fp32": False}.items():
        own = [each.confidence for each in Runner(folder, dtype=dtype).predict(texts)]
        assert (written == pytest.approx(own, abs=1e-4)) == same

"""The whole pipeline, and that it recomputes what changed and nothing else."""

import json
import os
import re
import shutil
import time
from collections import Counter

import psutil
import pytest
from pypdf import PdfReader

from project import REPORT, STUDY, Project, edit_code
from tiny import labelled_rows, save_model, save_table
from tracing import on_gpu, op, save
from transformerbench.jobs import keys

PREPARE = {"prepare: one", "prepare: two", "describe: one", "describe: two", "floors: one"}
TOKENIZE = {"tokenize: bert on one", "tokenize: bert on two"}
INFERENCE = {"inference: bert on one (cpu)", "inference: bert on two (cpu)"}
PROFILE = {"profile: bert on two (cpu, inference, padded, batch 32)"}
FOLD = "finetune: bert on one (cpu, padded, batch 16, rate 5e-05, epochs 1, fold {} of 2)"
SCORE = {"score: bert on one (cpu)"}
FINETUNE = {FOLD.format(1), FOLD.format(2)} | SCORE
MEASURED = INFERENCE | PROFILE | FINETUNE
CEILINGS = {"ceilings: cpu"}
SOURCE = "the tool/src/transformerbench"
CONTRACT = {
    "inference": "model dataset engine dtype batch_size rows tokens seconds seconds_low "
    "seconds_high tokens_per_s relative_error",
    "operators": "model dataset operator self_ms share",
    "finetune": "model dataset engine dtype batch_size learning_rate epochs fold train_seconds "
    "accuracy precision recall f1 loss",
}


EVERYTHING = PREPARE | TOKENIZE | CEILINGS | MEASURED | REPORT


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    project = Project.create(tmp_path_factory.mktemp("finished"), models)
    assert project.execute(until="render", pdf=True) == EVERYTHING
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


@pytest.mark.slow
def test_snakemake_takes_a_study_from_its_tables_to_the_pdf(tmp_path, models):
    project = Project.create(tmp_path, models)
    assert project.jobs() == EVERYTHING
    assert (project.results / "report.pdf").read_bytes().startswith(b"%PDF")
    assert project.jobs() == project.due() == set()
    assert project.jobs("--forcerun", "finetune") == FINETUNE | REPORT
    assert json.loads((project.results / "summary.json").read_text())["complete"]
    project.study(seed=1)
    remembering = project.jobs("--dry-run")
    shutil.rmtree(project.folder / ".snakemake")
    assert project.jobs("--dry-run") == remembering == project.due()


def test_snakemake_runs_what_is_due_whatever_its_own_records_say(project):
    (project.folder / project.table("finetune")[0]["record"]).unlink()
    (project.folder / project.table("tokens")[1]["record"]).write_text("{")
    expected = {FOLD.format(1), "tokenize: bert on two"} | SCORE | REPORT
    assert not (project.folder / ".snakemake").exists()
    said = project.run("--dry-run")
    assert set(re.findall(r"^Job \d+: (.*)$", said, re.M)) == project.due() == expected
    assert re.search("1 score, .*: a result that it reads is made again", said)


def test_a_run_fills_the_promised_tables(finished):
    for name, columns in CONTRACT.items():
        rows = finished.table(name)
        assert {(row["status"], row["reason"], row["device"]) for row in rows} == {
            ("ok", "", "cpu")
        }
        assert all(row[column] for row in rows for column in ["machine", *columns.split()])
    # Rows of 3 to 12 words in turn, each with two special tokens.
    described = [(r["rows"], r["duplicates"], r["mean_words"]) for r in finished.table("datasets")]
    assert described == [("40", "0", "7.5"), ("10", "0", "7.5")]
    assert [row["tokens"] for row in finished.table("tokens")] == ["380", "95"]
    assert [row["rows"] for row in finished.table("inference")] == ["16", "16", "10", "10"]
    assert sum(float(row["share"]) for row in finished.table("operators")) == pytest.approx(1)


def test_the_report_opens_with_its_answer(finished):
    summary = json.loads((finished.results / "summary.json").read_text())
    first_page = "".join(PdfReader(finished.results / "report.pdf").pages[0].extract_text().split())
    assert {finding["section"] for finding in summary["findings"]} == {
        "inference",
        "finetune",
    }
    claims = summary["answers"][0]["claims"]
    # The first word gives the label away, and one epoch teaches the tiny model nothing.
    assert summary["answers"][0]["model"] == "TF-IDF"
    assert [claim["topic"] for claim in claims] == ["Train", "Serve", "Unsure rows", "More labels"]
    for answer in summary["answers"]:
        assert "".join(answer["verdict"].split()) in first_page.replace("ﬁ", "fi").replace(
            "ﬂ", "fl"
        )


def test_every_step_leaves_a_record_with_telemetry(finished):
    paths = [*finished.records(), *finished.results.glob("current/*/*.json")]
    records = [json.loads((finished.results / path).read_bytes()) for path in paths]
    assert len(records) == 16
    for record in records:
        assert record["format_version"] == 2
        assert record["machine"]["logical_cores"] == os.cpu_count()
        assert record["spec"]["libraries"]
        assert record["telemetry"][-1]["host_memory_mib"] > 0


def test_nothing_runs_after_a_touch_a_comment_or_a_reinstall(project):
    # The copy has put the product, and the study's folder, in a new place with new inodes.
    project.edit(f"{SOURCE}/engines/packed.py", "import torch\n", "import torch  # a remark\n\n")
    project.edit(f"{SOURCE}/measure/timer.py", '"""', '"""Other words. ')
    project.edit("the tool/rules/inference.smk", "use rule", "# A remark.\nuse rule")
    project.edit("my study/config.yaml", "device: cpu", "device: cpu  # a remark\nseed: 0")
    later = time.time() + 60
    for path in project.top.rglob("*"):
        if not {"results", ".snakemake"} & set(path.parts):
            os.utime(path, (later, later))
    assert project.due() == set()
    assert project.jobs("--force") == set()  # forcing the empty target keeps the report, too
    assert (project.results / "report.pdf").exists()


def test_a_template_edit_only_renders(project):
    project.edit("the tool/report/findings.html", "Other findings", "What we found")
    assert project.execute(until="render") == {"render: the report"}
    assert "What we found" in (project.results / "report.html").read_text()


def test_an_added_model_runs_only_its_own_jobs(project):
    project.study(models=["bert", "gpt2"])
    own = {job.replace("bert", "gpt2") for job in TOKENIZE | MEASURED}
    assert project.due() == own | {"head_to_head: one (cpu)", "head_to_head: two (cpu)"} | REPORT


def test_a_dry_run_says_why_and_announces_hours_on_a_cpu(project):
    assert "Nothing would be recomputed" in project.explained()
    project.study(
        inference=STUDY["inference"] | {"max_rows": 8},
        finetune=STUDY["finetune"] | {"epochs": [1, 10**8]},
        requirements={"min_f1": 0.5},
    )
    (project.folder / project.table("operators")[0]["record"]).unlink()
    said = project.explained()
    for line in (
        r"2 inference, about \d+ s: changed: `max_rows`",
        r"2 finetune, about [\d.]+ h: new",
        r"1 profile, .*: it did not finish, or was deleted",
        r"no downloads, and 1 MB of disk",
        r"THIS WILL TAKE HOURS: .* mostly in finetune",
    ):
        assert re.search(line, said), said


def test_new_names_and_moved_files_only_change_the_report(project):
    (project.folder / "bert").rename(project.folder / "moved")
    (project.folder / "one.csv").rename(project.folder / "first.csv")
    first = {"path": "first.csv", "text": "text", "label": "label"}
    project.study(models=["moved"], datasets=[first, STUDY["datasets"][1]])
    assert project.due() == REPORT


def test_a_changed_cell_reruns_its_dataset_even_under_the_old_time(project):
    before = (project.folder / "two.csv").stat()
    content = (project.folder / "two.csv").read_bytes()
    (project.folder / "two.csv").write_bytes(content.replace(b"w0", b"w9", 1))
    os.utime(project.folder / "two.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.due() == {j for j in PREPARE | TOKENIZE | MEASURED if " two" in j} | REPORT


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"inference": {"batch_sizes": [16], "max_rows": 8, "repeats": 2}}, INFERENCE),
        (
            {"finetune": STUDY["finetune"] | {"epochs": [1, 2]}},
            {job.replace("epochs 1", "epochs 2") for job in FINETUNE},
        ),
        ({"seed": 1}, MEASURED | {"floors: one"}),
        ({"threads": 2}, MEASURED | CEILINGS),
    ],
    ids=["two values swapped", "a longer axis", "seed", "threads"],
)
def test_a_changed_setting_reruns_what_uses_it(project, changes, expected):
    project.study(**changes)
    assert project.due() == expected | REPORT


@pytest.mark.parametrize(
    ("library", "expected"),
    [
        ("torch", MEASURED | CEILINGS | REPORT),
        ("accelerate", FINETUNE | REPORT),
        ("weasyprint", {"render: the report"}),
    ],
)
def test_another_library_version_reruns_what_uses_it(project, monkeypatch, library, expected):
    installed = keys._version
    monkeypatch.setattr(keys, "_version", lambda name: "99" if name == library else installed(name))
    assert project.due() == expected


def test_another_model_revision_reruns_that_model(project):
    save_model(project.folder / "bert", seed=1)
    assert project.due() == TOKENIZE | MEASURED | REPORT


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("training/packed.py", PROFILE | FINETUNE),
        ("classify/methods/fine_tuned/trainer.py", FINETUNE),
        ("experiments/finetune/config.py", set()),
        ("data/describing.py", {"describe: one", "describe: two"}),
        ("measure/statistics.py", set()),
        # No fold runs again for an inference engine, or for the reader of a format.
        ("engines/packed.py", INFERENCE | PROFILE | SCORE),
        ("engines/onnx.py", INFERENCE | PROFILE | SCORE),
        ("data/formats/workbook.py", {"prepare: one", "prepare: two"}),
        ("data/formats/delimited.py", {"prepare: one", "prepare: two"}),
    ],
)
def test_a_changed_module_reruns_what_imports_it(project, monkeypatch, module, expected):
    edit_code(monkeypatch, project.top, module)
    assert project.due() == expected | REPORT


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("pipeline/job.py", "has changed since this job was planned"),
        ("jobs/manifest.py", "accumulating"),
        ("storage/files.py", "Free some space"),
        ("classify/methods/fine_tuned/trainer.py", "lower the learning rate"),
        ("measure/worker.py", "the host ran out of memory"),
        ("data/classes.py", "names a column of categories"),
    ],
)
def test_a_reworded_message_measures_nothing_again(project, monkeypatch, module, words):
    edit_code(monkeypatch, project.top, module, words, "other words")
    assert project.due() <= REPORT


def test_a_table_saved_in_another_way_is_only_read_again(project):
    text = (project.folder / "one.csv").read_text()
    (project.folder / "one.csv").write_text(text.replace(",", ";"), "utf-8-sig")
    assert project.due() == {"prepare: one"} | REPORT


def test_another_machine_measures_again_but_keeps_the_tokens(project, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 999)
    assert project.due() == MEASURED | CEILINGS | REPORT


def test_going_back_reuses_results_and_the_report_follows(project):
    def shown():
        return project.table("inference"), (project.results / "report.html").read_text()

    first = shown()
    project.study(inference={"datasets": ["two"], "batch_sizes": [5], "repeats": 1}, finetune=None)
    assert project.execute(until="render") == {"inference: bert on two (cpu)"} | REPORT
    assert {row["batch_size"] for row in project.table("inference")} == {"5"}
    assert "Fine-tun" not in shown()[1]
    assert not (project.results / "tables" / "finetune.csv").exists()
    project.study()
    assert project.execute(until="render") == REPORT
    assert shown() == first


def test_a_measurement_taken_again_reaches_the_report(project):
    before = project.table("inference")[0]
    assert project.execute(before["record"], until="inference") == {"inference: bert on one (cpu)"}
    assert "OUT OF DATE" in (project.results / "report.html").read_text()
    assert project.due() == REPORT
    project.execute()
    assert project.table("inference")[0]["seconds"] != before["seconds"]


def test_deleted_files_are_remade_and_nothing_else(project):
    shutil.rmtree(project.results / "data")
    (project.folder / project.table("operators")[0]["record"]).unlink()
    assert project.due() == PREPARE | TOKENIZE | PROFILE | REPORT


@pytest.mark.slow
def test_a_failing_model_costs_only_its_own_rows_and_is_tried_again(project):
    (project.folder / "gpt2" / "model.safetensors").write_bytes(b"damaged")
    narrowed = {step: STUDY[step] | {"models": ["bert"]} for step in ("inference", "finetune")}
    project.study(models=["bert", "gpt2"], **narrowed)
    output = project.run(fails=True)
    assert "FAILED profile: gpt2 on two" in output
    assert "Traceback" not in output
    (failed,) = [row for row in project.table("operators") if row["model"] == "gpt2"]
    assert (failed["status"], failed["self_ms"]) == ("failed", "")
    assert "header" in failed["reason"]
    assert "incomplete" in PdfReader(project.results / "report.pdf").pages[0].extract_text()
    assert project.due() == {"profile: gpt2 on two (cpu, inference, padded, batch 32)"} | REPORT


def test_cleaning_reruns_only_what_follows_it(project):
    cleaned = STUDY["datasets"][1] | {"clean": {"lowercase": True}}
    project.study(datasets=[STUDY["datasets"][0], cleaned])
    assert (
        project.due() == {"clean: two"} | {j for j in TOKENIZE | MEASURED if " two" in j} | REPORT
    )


def test_a_model_that_cannot_be_tokenized_says_why_in_every_table(project):
    (project.folder / "gpt2" / "tokenizer.json").unlink()
    (project.folder / "gpt2" / "tokenizer_config.json").unlink()
    project.study(models=["bert", "gpt2"])
    project.execute(fails=True)
    for name in ("tokens", "inference", "operators", "finetune"):
        found = {(r["model"], r["status"], "tokenizer" in r["reason"]) for r in project.table(name)}
        assert found == {("bert", "ok", False), ("gpt2", "failed", True)}


def test_a_study_of_traces_alone_follows_their_content(project, capsys):
    def trace(name, microseconds):
        product = ("aten::mm", microseconds, [3000, 3000], [3000, 3000])
        save(on_gpu(product), project.folder / name, gpu="Tesla T4")

    trace("a.json", 20_000)
    trace("b c.json.gz", 10_000)
    save([op("aten::add", 0, 10**6, [10**8], [10**8])], project.folder / "own.json")
    (project.folder / "bad.json").write_text('{"traceEvents": [{"ph"')
    listed = ["a.json", {"path": "b c.json.gz", "name": "=b"}, {"path": "own.json", "here": True}]
    nothing_else = dict.fromkeys(["models", "datasets", "inference", "profile", "finetune"])
    project.study(traces=[*listed, "bad.json"], **nothing_else)
    project.execute(fails=True)
    assert "FAILED trace: bad.json: bad.json is cut off" in capsys.readouterr().err
    assert [(r["trace"], r["bound"], r["ceilings"]) for r in project.table("profiles")] == [
        ("a.json", "compute", "advertised"),
        ("'=b", "compute", "advertised"),
        ("own.json", "memory", "measured"),
        ("bad.json", "", ""),
    ]
    assert float(project.table("side_by_side")[0]["difference_ms"]) == -10
    assert "Traces side by side" in (project.results / "report.html").read_text()
    project.study(traces=listed, **nothing_else)
    trace("a.json", 30_000)
    assert project.due() == {"trace: a.json"} | REPORT


@pytest.mark.slow
def test_the_best_configuration_is_saved_and_the_metrics_follow_from_the_predictions(project):
    from sklearn.metrics import accuracy_score, f1_score, precision_score
    from transformers import pipeline

    names = {"no": "=Nein", "yes": "Ja é"}
    rows = [
        (text, names[label], f" G{i // 4}") for i, (text, label) in enumerate(labelled_rows(160))
    ]
    rows = [(" ".join(reversed(text.split())), *rest) for text, *rest in rows]
    save_table(
        project.folder / "three.csv", [("...", "=Nein", "x"), *rows], ("text", "label", "by")
    )
    dataset = {
        "path": "three.csv",
        "text": "text",
        "label": "label",
        "group": "by",
        "positive": "=nein",
    }
    dataset["clean"] = {"remove_punctuation": True}
    grid = {
        "learning_rates": [1e-7, 3e-3],
        "epochs": [4],
        "max_lengths": [20],
        "folds": 2,
        "save": True,
    }
    project.study(models=["gpt2"], datasets=[dataset], inference=None, profile=None, finetune=grid)
    assert len([job for job in project.execute() if job.startswith("choose")]) == 1
    predictions = project.table("predictions")
    for fold in project.table("finetune"):
        own = [
            r
            for r in predictions
            if (r["configuration"], r["fold"]) == (fold["configuration"], fold["fold"])
        ]
        assert [row["text"] for row in own] == [rows[int(row["row"]) - 2][0] for row in own]
        assert set(Counter(rows[int(row["row"]) - 2][2] for row in own).values()) == {4}
        pair = [row["label"] for row in own], [row["predicted"] for row in own]
        assert [
            float(fold[key]) for key in ("accuracy", "f1", "precision_binary")
        ] == pytest.approx(
            [
                accuracy_score(*pair),
                f1_score(*pair, average="macro"),
                precision_score(*pair, pos_label="'=Nein", zero_division=0),
            ]
        )
    (saved,) = project.table("saved")
    assert (saved["learning_rate"], saved["train_rows"]) == ("0.003", "160")
    classify = pipeline(
        "text-classification", model=str(project.folder / saved["folder"]), device="cpu"
    )
    texts = [rows[0][0], rows[9][0], "w5 " * 50]
    found = classify(texts, truncation=True, batch_size=3)
    assert ([each["label"] for each in found[:2]], classify.tokenizer.model_max_length) == (
        ["=Nein", "Ja é"],
        20,
    )
    assert project.due() == {"render: the report"}


def test_a_wrong_study_is_refused_before_any_job(project):
    project.study(inference={"engnies": ["packed"]})
    output = project.run(fails=True)
    assert "Did you mean 'engines'?" in output
    assert "Traceback" not in output
    assert "Job " not in output


@pytest.mark.slow
def test_without_pango_the_user_gets_the_command_first_and_then_the_html(project):
    project.on_every_start("import sys; sys.modules['weasyprint'] = None")
    project.study(profile=None)
    output = project.run()
    assert output.index("Without root") < output.index("Job ")
    assert (project.results / "report.html").exists()
    assert not (project.results / "report.pdf").exists()
    project.on_every_start("")
    assert project.jobs("--dry-run") == {"render: the report"}

"""A reader can follow each page from top to bottom: its commands and its Python run.

Tiny models lie in folders that are named like the pages' hub ids, so the examples run as written.
Each page starts beside the results of the README's study. `transformerbench run` runs its jobs in
this process, on config.yaml as the YAML block just before it has changed it.
"""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from snakemake.cli import get_argument_parser

from architectures import save_checkpoint
from classifiers import answer_of, long_or_short
from jobs import Workers, call_here
from manual import MANUAL, blocks_of, commands_of
from project import ROOT, Project
from recipes import save_old_recipe
from tiny import read_csv, save_model, save_table
from transformerbench.cli import init, main
from transformerbench.experiments.screen import config
from transformerbench.measure import peaks_worker, settling
from transformerbench.study.encoders import curated_encoders

README = ROOT / "README.md"
ENCODER = curated_encoders()[0]
LONG = {"max_position_embeddings": 2048}
# test_docs.py checks the options and files of these commands, and the keys of every YAML block.
CANNOT_RUN_HERE = {
    "installs": r"^pip (un)?install ",
    "builds or tests a clone": r"^make ",
    "needs Slurm": r"--profile profiles/slurm$",
    "needs GPUs": r"--resources gpu=4$| gpu-bundle\.pyz ",
    "is a benchmark": r"python benchmarks/| --configfile studies/|banking77| price_per_hour=",
}
NOT_CODE = {"text": "shows output", "yaml": "is part of a study", "ipython": "needs Colab"}


def steps_of(text):
    """What a reader does on a page, as ("python", code), ("study", keys) and ("command", words)."""
    study = None
    for language, block in blocks_of(text):
        if language == "python":
            yield "python", block
        elif language == "sh":
            for words in commands_of(block):
                if any(re.search(why, shlex.join(words)) for why in CANNOT_RUN_HERE.values()):
                    continue
                assert words[0] == "transformerbench", f"no test runs: {shlex.join(words)}"
                if study and words[1] == "run":
                    yield "study", study
                yield "command", words[1:]
        else:
            assert language in NOT_CODE, f"no test runs this block:\n{block}"
        study = yaml.safe_load(block) if language == "yaml" else None


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def project_in(top):
    project = Project(top)
    project.tool = ROOT
    return project


def run_here(project, command, until):
    """In place of the Snakemake that `transformerbench run` would become."""
    given = get_argument_parser().parse_args(command[command.index("--snakefile") :])
    if given.targets == ["report_only"]:
        runpy.run_path(str(ROOT / "scripts/run_report_only.py"), run_name="__main__")
    elif given.dryrun:
        assert "would run" in project.explained()
    else:
        assert len(command) == command.index("--snakefile") + 2, "its options would be ignored"
        project.execute(until=until)


def be_quick(patch):
    """No test reads the times, so nothing waits for them to settle."""
    patch.setattr(config, "curated_encoders", lambda _: [ENCODER])
    patch.setattr(init, "cpu_flops_per_s", lambda: 1e10)  # the same study on every machine
    patch.setattr("joblib.cpu_count", lambda *_, **__: 1)
    patch.setattr(settling, "MOST_PROCESSES", settling.FEWEST_PROCESSES)
    patch.setattr(settling, "MOST_ROUND_SECONDS", 0.01)
    patch.setattr(peaks_worker, "ROUNDS", 1)
    patch.setattr(peaks_worker, "STREAM_BYTES", 2**22)
    patch.setattr(peaks_worker, "LONG_ENOUGH_SECONDS", 1e-4)


def follow(page, project, until="aggregate"):
    """No example reads the report, which takes seconds to render."""
    names = {}  # a page's Python blocks share them, as in a notebook
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        patch.setattr("os.execv", lambda _, command: run_here(project, command, until))
        patch.setattr(Workers, "call", call_here)
        be_quick(patch)
        patch.setattr(
            "huggingface_hub.hf_hub_download",
            lambda name, *_, **__: pytest.fail(f"add a tiny stand-in for {name} to `save_models`"),
        )
        for kind, step in steps_of(page.read_text()):
            if kind == "python":
                exec(compile(step, name_of(page), "exec"), names)
            elif kind == "study":
                path = Path("config.yaml")
                before = yaml.safe_load(path.read_text()) if path.exists() else {}
                path.write_text(yaml.safe_dump(before | step))
            else:
                main.main(step)
    if "batcher" in names:
        names["batcher"].close()


def save_models(folder):
    save_old_recipe(folder / ENCODER.source, mean_tokens=True)
    reranker = folder / "cross-encoder/ms-marco-MiniLM-L6-v2"
    save_checkpoint(reranker, "bert", "AutoModelForSequenceClassification", num_labels=1)
    save_model(folder / "google-bert/bert-base-uncased", "bert", **LONG)
    save_model(folder / "FacebookAI/roberta-base", "roberta", **LONG)
    save_model(folder / "openai-community/gpt2", "gpt2", **LONG)
    save_model(folder / "Qwen/Qwen2.5-3B", "llama", **LONG)


def save_files(folder):
    save_table(folder / "tickets.csv", long_or_short(120))
    save_table(folder / "tickets_test.csv", long_or_short(20, seed=1))
    new = pd.DataFrame(
        {"text": ["The staff were friendly and helpful.", "It broke after two days."]}
    )
    new.to_csv(folder / "new.csv", index=False)
    new.to_excel(folder / "new.xlsx", index=False)
    reviews = pd.read_csv(
        shutil.copy(ROOT / "datasets/synthetic_reviews.csv", folder / "reviews.csv")
    )
    reviews = reviews.set_axis(["body", "stars"], axis=1).assign(title="A review")
    reviews.to_excel(folder / "reviews.xlsx", sheet_name="2024", index=False)
    shutil.copy(ROOT / "tests/stored/h100/packed_bert.trace.json.gz", folder / "step.json.gz")
    shutil.copy(folder / "step.json.gz", folder / "before.json.gz")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The folder of a reader who has followed the README."""
    project = project_in(tmp_path_factory.mktemp("manual"))
    project.folder.mkdir()
    save_models(project.folder)
    save_files(project.folder)
    follow(README, project, until="render")
    return project


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_each_example_is_run_or_is_of_a_kind_that_cannot_run_here(page):
    list(steps_of(page.read_text()))


@pytest.mark.parametrize("block", ["sh\ncurl example.org", "bash\ntransformerbench run", "\nx = 1"])
def test_an_example_that_nothing_runs_is_noticed(block):
    with pytest.raises(AssertionError, match="no test runs"):
        list(steps_of(f"```{block}\n```\n"))


@pytest.mark.slow
def test_the_readme_gives_a_model_its_speed_and_what_limits_it(finished):
    answer = answer_of(finished)
    assert answer["saved_model"] == "results/models/tickets"
    assert (finished.results / "report.html").exists()
    assert {"Train", "Serve", "Bottleneck"} <= set(answer["claims"])
    assert [bool(row["predicted"]) for row in read_csv(finished.folder / "labelled.csv")] == [
        True
    ] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if page != README and "```" in page.read_text()], ids=name_of
)
def test_a_reader_can_follow_the_page(page, finished, tmp_path):
    project = project_in(shutil.copytree(finished.top, tmp_path / "copy", symlinks=True))
    (project.folder / "config.yaml").unlink()
    shutil.copytree(project.results, project.folder / "last-week/results", symlinks=True)
    follow(page, project)

"""The docs' settings, commands, columns and links are the product's."""

import json
import re
import shutil
import tomllib

import jsonschema
import pytest
import yaml
from snakemake.cli import get_argument_parser

from generate.files import generated_files
from generate.glossary import GlossaryError
from manual import MANUAL, blocks_of, commands_of
from project import ROOT
from transformerbench.cli.main import command_line
from transformerbench.experiments.registry import EXPERIMENTS, STUDY_SCHEMA
from transformerbench.pipeline.plan import all_steps, table_paths
from transformerbench.reporting.aggregate import report_sections
from transformerbench.reporting.render import SHARED_TABLES
from transformerbench.study.loading import load_study

PAGES = {path: path.read_text() for path in [*MANUAL, ROOT / "datasets/README.md"]}
REFERENCE = ROOT / "docs" / "reference"
ALL = "\n".join(PAGES.values())
STUDIES = [ROOT / "config.yaml", *sorted(ROOT.glob("studies/*.yaml"))]
SCHEMA = json.loads((ROOT / "study.schema.json").read_text())
SOME_DATA = {"models": ["m"], "datasets": [{"path": "d.csv", "label": "l"}]}


def blocks(kind):
    return [block for language, block in blocks_of(ALL) if language == kind]


def cells(page, heading, name):
    """The other cells of the row that has this key or column, under that heading."""
    text = PAGES[REFERENCE / page].partition(f"# {heading}\n")[2].partition("\n#")[0]
    rows = (line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `"))
    (row,) = (row[1:] for row in rows if f"`{name}`" in row[0])
    return row


def test_the_generated_pages_and_schema_are_current():
    """Renew them with: make schema"""
    generated = generated_files()
    assert {path.name for path in generated} == {"study.md", "tables.md", "study.schema.json"}
    for path, text in generated.items():
        assert path.read_text() == text, f"{path.name} is out of date. Run: make schema"


@pytest.mark.parametrize(
    ("file", "heading", "name", "meaning", "problem"),
    [
        ("study", "top level", "seed", None, "top level: `seed` has no meaning"),
        ("study", "scaling", "repeats", None, "scaling: `repeats` has no meaning"),
        ("study", "finetune", "published.f1", "", "finetune: `published.f1` has no meaning"),
        ("study", "scaling", "folds", "Gone", "scaling: nothing takes the meaning of `folds`"),
        ("study", "scaling", "steps", {"meaning": "Steps", "default": "6"}, "has a default in"),
        ("tables", "saved.csv", "folder", None, "saved.csv: `folder` has no meaning"),
        ("tables", "shared", "reason", None, "saved.csv: `reason` has no meaning"),
        ("tables", "saved.csv", "old", "Gone", "saved.csv: nothing takes the meaning of `old`"),
        ("tables", "common", "old", "Gone", "common: nothing takes the meaning of `old`"),
        ("tables", "old.csv", "rows", "Gone", "old.csv: nothing takes the meaning of `rows`"),
        ("tables", "labels.csv", "rows", "Again", "labels.csv: `rows` has two meanings"),
    ],
)
def test_a_missing_or_stale_meaning_stops_the_generator(
    tmp_path, file, heading, name, meaning, problem
):
    shutil.copytree(REFERENCE / "generate", tmp_path, dirs_exist_ok=True)
    path = tmp_path / f"{file}.yaml"
    glossary = yaml.safe_load(path.read_text())
    glossary.setdefault(heading, {"meanings": {}})["meanings"][name] = meaning
    path.write_text(yaml.safe_dump(glossary))
    with pytest.raises(GlossaryError, match=rf"(?s){file}\.yaml.*{re.escape(problem)}"):
        generated_files(tmp_path)


@pytest.mark.parametrize(
    ("heading", "key", "values", "default"),
    [
        ("`finetune`", "folds", "integer from 2", "`5`"),
        ("`finetune`", "strategies", "any of `single`, `ddp`, `fsdp`", "`[single]`"),
        ("`inference`", "max_lengths", "list of integers from 1 or `all`", "`[all]`"),
        ("`inference`", "repeats", "integer from 1 or `auto`", "`auto`"),
        ("`scaling`", "repeats", "integer from 1", "`3`"),
        ("`serving`", "headroom", "share under 1", "`0.2`"),
        ("`serving`", "p99_ms", "number over 0", "required"),
        ("`frontier`", "gpus", "list of entries", "`[T4, L4, A100 SXM 40GB, H100 SXM]`"),
        ("Datasets", "name", "text", "the file's name without its extension"),
        ("Datasets", "clean.lowercase", "boolean", "`false`"),
    ],
)
def test_a_key_shows_its_values_and_default(heading, key, values, default):
    assert cells("study.md", heading, key)[:2] == [values, default]


@pytest.mark.parametrize(
    ("heading", "column", "kind"),
    [
        ("`inference.csv`", "seconds_low", "number"),
        ("`inference.csv`", "eligible", "boolean"),
        ("`saved.csv`", "train_seconds", "integer, number"),
        ("Shared columns", "status", "`ok` or `skipped` or `out_of_memory` or `failed`"),
    ],
)
def test_a_column_shows_its_type(heading, column, kind):
    assert cells("tables.md", heading, column)[0] == kind


def test_every_column_is_named_under_its_table():
    for tables in [SHARED_TABLES, *(section.tables for section in report_sections(EXPERIMENTS))]:
        for name, kind in tables.items():
            text = PAGES[REFERENCE / "tables.md"].partition(f"## `{name}.csv`")[2]
            named = re.findall(r"`(\w+)`", text.partition("\n## ")[0])
            assert set(kind.columns()) <= set(named), name


def test_an_editor_shows_the_meaning_of_every_key():
    models = [SCHEMA, *SCHEMA["$defs"].values()]
    assert all(key["description"] for model in models for key in model["properties"].values())
    assert SCHEMA["properties"]["seed"]["description"] == cells("study.md", "Top level", "seed")[2]


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.name)
def test_each_ready_study_suits_the_product_and_the_schema(path):
    assert load_study(STUDY_SCHEMA, [path]).sections()
    jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)
    assert f"`{path.relative_to(ROOT)}`" in ALL


@pytest.mark.parametrize(
    "wrong",
    [
        {"modles": "m"},
        {"inference": {"engines": "quick"}},
        {"finetune": {"folds": 1}},
        {"scaling": {"repeats": "auto"}},
        {"target_accuracy": 97},
    ],
)
def test_the_schema_refuses_what_the_product_does(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(SOME_DATA | wrong, SCHEMA)


def test_the_schema_takes_a_percentage_for_a_share():
    study = SOME_DATA | {"serving": {"requests_per_second": 5, "p99_ms": 50, "headroom": "30%"}}
    assert STUDY_SCHEMA.model_validate(study).serving.headroom == 0.3
    jsonschema.validate(study, SCHEMA)


def test_each_example_of_a_study_is_valid():
    assert len(blocks("yaml")) >= 4
    for block in blocks("yaml"):
        given = yaml.safe_load(block)
        if "gpus" in given:
            given = {"frontier": given}
        if "clean" in given:
            given = {"datasets": [SOME_DATA["datasets"][0] | given]}
        study = (
            SOME_DATA
            | {"inference": {}}
            | ({"finetune": {}} if "requirements" in given else {})
            | given
        )
        STUDY_SCHEMA.model_validate(study)
        jsonschema.validate(study, SCHEMA)


def test_each_command_has_only_options_and_files_that_exist():
    on_colab = re.findall(r"^!(.*)", "".join(blocks("ipython")), re.MULTILINE)
    commands = commands_of("\n".join([*blocks("sh"), *on_colab]))
    assert len(commands) > 30
    for program, *words in commands:
        if program == "transformerbench":
            given, words = command_line().parse_known_args(words)
            assert given.command == "run" or not words
        if program in ("transformerbench", "snakemake"):
            get_argument_parser().parse_args(words)
        if program == "make":
            assert all(f"\n{word}:" in (ROOT / "Makefile").read_text() for word in words)
        for word in [program, *words]:
            if word.startswith(("benchmarks/", "studies/", "envs/", "tests/", "profiles/")):
                assert (ROOT / word).exists()
        if program == "python" and words[0].startswith("benchmarks/"):
            source = (ROOT / words[0]).read_text()
            assert all(f'"{word}"' in source for word in words if word.startswith("--"))


def test_every_option_of_every_command_is_documented():
    (commands,) = (each for each in command_line()._actions if each.dest == "command")
    page = PAGES[REFERENCE / "commands.md"]
    for name, parser in commands.choices.items():
        shared = page.partition("## Reading options")[2].partition("\n## ")[0]
        own = page.partition(f"## `{name}`")[2].partition("\n## ")[0]
        options = {option for each in parser._actions for option in each.option_strings}
        assert options - set(re.findall(r"`(-[-\w]+)", shared + own)) == {"-h", "--help"}, name


def test_the_manual_stays_short_enough_to_read():
    """Look-up material belongs in docs/reference/, which does not count."""
    assert sum(len(path.read_text().split()) for path in ROOT.glob("docs/*.md")) < 20_000


def test_every_table_and_rule_is_documented():
    results = PAGES[REFERENCE / "results.md"]
    assert {t.name for t in table_paths(all_steps(EXPERIMENTS))} == set(
        re.findall(r"^## `(\w+\.csv)`", PAGES[REFERENCE / "tables.md"], re.MULTILINE)
    )
    workflow = "".join(path.read_text() for path in [ROOT / "Snakefile", *ROOT.glob("rules/*")])
    listed = re.findall(r"`(\w+)`", results.partition("- the rules")[2].partition(";")[0])
    assert set(listed) == set(re.findall(r"rule (?:\w+ as )?(\w+)(?: with)?:", workflow))


def test_every_link_leads_somewhere():
    changelog = ROOT / "CHANGELOG.md"
    for page, text in (PAGES | {changelog: changelog.read_text()}).items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], (
                    anchor
                )


def test_nothing_tells_users_to_install_the_package_by_name():
    """It is not on PyPI, where the name could be anyone's."""
    others = [*ROOT.glob("src/**/*.py"), *ROOT.glob("profiles/*/*"), *ROOT.glob("report/*")]
    for path in [*PAGES, *STUDIES, *others]:
        assert not re.search(r"pip install (-\S+ )*['\"]?transformerbench", path.read_text()), path


def test_each_extra_in_the_docs_exists_and_brings_one_onnx_runtime():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    named = re.findall(r"pip install .*?\.\[(.*?)\]", ALL)
    assert set(named) == set(project["optional-dependencies"])
    for needs in project["optional-dependencies"].values():
        assert sum(name.startswith("onnxruntime") for name in needs + project["dependencies"]) < 2

"""The docs' settings, commands, columns and links are the product's."""

import json
import re
import tomllib

import jsonschema
import pytest
import yaml
from pydantic import TypeAdapter
from snakemake.cli import get_argument_parser

from editor_schema import editor_schema
from manual import MANUAL, blocks_of, commands_of
from project import ROOT, inner
from transformerbench.cli.main import command_line
from transformerbench.experiments.registry import EXPERIMENTS, STUDY_SCHEMA
from transformerbench.pipeline.plan import all_steps, table_paths
from transformerbench.study.loading import load_study

PAGES = {path: path.read_text() for path in [*MANUAL, ROOT / "datasets/README.md"]}
REFERENCE = ROOT / "docs" / "reference"
ALL = "\n".join(PAGES.values())
STUDIES = [ROOT / "config.yaml", *sorted(ROOT.glob("studies/*.yaml"))]
SCHEMA = json.loads((ROOT / "study.schema.json").read_text())
SOME_DATA = {"models": ["m"], "datasets": [{"path": "d.csv", "label": "l"}]}


def blocks(kind):
    return [block for language, block in blocks_of(ALL) if language == kind]


def keys(model):
    """The full path of each key, such as `datasets.clean.stem`."""
    for name, field in model.model_fields.items():
        yield name
        if part := inner(field.annotation):
            yield from (f"{name}.{key}" for key in keys(part))


def undocumented_keys(page):
    """A key needs a row, with a meaning, in the table under its own section's heading."""
    documented = set()
    for title, text in re.findall(
        r"^##+ ([^\n]+)\n(.*?)(?=^##|\Z)", page, re.DOTALL | re.MULTILINE
    ):
        section = "" if title == "Top level" else title.strip("`").lower() + "."
        for names in re.findall(r"^\| (`[^|]*)\|[^|]*\| [^|\s]", text, re.MULTILINE):
            documented.update(section + name for name in re.findall("`(.*?)`", names))
    return [key for key in keys(STUDY_SCHEMA) if key not in documented]


def test_the_published_schema_is_the_current_one():
    """Renew it with: make schema"""
    assert json.loads(editor_schema(STUDY_SCHEMA)) == SCHEMA


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.name)
def test_each_ready_study_suits_the_product_and_the_schema(path):
    assert load_study(STUDY_SCHEMA, [path]).sections()
    jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)
    assert f"`{path.relative_to(ROOT)}`" in ALL


@pytest.mark.parametrize(
    "wrong", [{"modles": "m"}, {"inference": {"engines": "quick"}}, {"finetune": {"folds": 1}}]
)
def test_the_schema_refuses_what_the_product_does(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(SOME_DATA | wrong, SCHEMA)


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


def test_every_key_is_documented():
    assert undocumented_keys(PAGES[REFERENCE / "study.md"]) == []


@pytest.mark.parametrize(
    ("heading", "row", "replacement", "missing"),
    [
        ("## Top level", "seed", "", "seed"),
        ("### `scaling`", "repeats", "", "scaling.repeats"),
        ("### `scaling`", "steps", "| `steps` | `5` | |", "scaling.steps"),
        ("### `finetune`", "folds", "Set `folds` to 5.", "finetune.folds"),
        ("### `finetune`", "published.f1", "| `f1` | none | Its F1 |", "finetune.published.f1"),
    ],
    ids=["no row", "only in other sections", "no meaning", "only in prose", "without its path"],
)
def test_a_key_that_is_only_named_elsewhere_is_not_documented(heading, row, replacement, missing):
    before, _, after = PAGES[REFERENCE / "study.md"].partition(heading)
    after = re.sub(rf"^\| `{row}` .*", replacement, after, count=1, flags=re.MULTILINE)
    assert undocumented_keys(before + heading + after) == [missing]


def test_each_documented_key_exists_and_has_that_default():
    page, checked = PAGES[REFERENCE / "study.md"], 0
    for title, text in re.findall(
        r"^##+ ([^\n]+)\n(.*?)(?=^##|\Z)", page, re.DOTALL | re.MULTILINE
    ):
        field = STUDY_SCHEMA.model_fields.get(title.strip("`").lower())
        if not (field or title == "Top level"):
            continue
        for names, defaults in re.findall(r"^\| (`.*?) \|(.*?)\|", text, re.MULTILINE):
            names, values = (re.findall("`(.*?)`", cell) for cell in (names, defaults))
            for place, name in enumerate(names):
                model = inner(field.annotation) if field else STUDY_SCHEMA
                *path, last = name.split(".")
                own = (
                    inner(model.model_fields[path[0]].annotation) if path else model
                ).model_fields[last]
                if (
                    len(values) == len(names)
                    and not re.sub("`.*?`|[, ]", "", defaults)
                    and last not in ("revision", "epoch_length")
                ):
                    typed = TypeAdapter(own.rebuild_annotation()).validate_python(
                        yaml.safe_load(values[place])
                    )
                    assert typed == own.default, name
                    checked += 1
    assert checked > 60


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

import shutil
from pathlib import Path

import pytest

from tiny import labelled_rows, save_table
from transformerbench.data.reading import ReadOptions
from transformerbench.errors import UserError
from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.study.loading import load_study
from transformerbench.study.lock import resolve

ROOT = Path(__file__).parents[2]
MODELS = "models: [./model]\n"
DATASETS = "datasets: [{path: reviews.csv, text: text, label: label}]\n"
BASE = MODELS + DATASETS


@pytest.fixture(autouse=True)
def folder(here, models):
    shutil.copytree(models["bert"], "model")
    save_table(here / "reviews.csv", labelled_rows(12))


def load(text, **overrides):
    Path("config.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_study(STUDY_SCHEMA, [], overrides)


def refusal(text):
    with pytest.raises(UserError) as refused:
        resolve(load(text))
    return str(refused.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BASE + "inferense: {}", "inferense: unknown key. Did you mean 'inference'?"),
        (BASE + "profile: {batch_size: 8}", "batch_size: unknown key. Did you mean 'batch_sizes'?"),
        (BASE + "inference: {engines: [paked]}", "'paked' is not a choice. Did you mean 'packed'?"),
        (BASE + "device: cuad", "Did you mean 'cuda'?"),
        (BASE + "device: gpu", "Did you mean 'cuda'?"),
        (BASE + "inference: {batch_sizes: [8, 0]}", "batch_sizes[2]: it should be greater than 0"),
        (BASE + "inference: {batch_sizes: [8, 8]}", "8 is listed twice"),
        (BASE + "inference: {engines: []}", "inference.engines: the list is empty"),
        (BASE + "inference: {repeats: true}", "repeats: it should be a valid integer"),
        (BASE + "finetune: {learning_rates: [nan]}", "finite"),
        (BASE + "finetune: {engines: [auto, packed]}", "list those"),
        (BASE + "finetune: {published: [{name: x, accuracy: 91}]}", "add a percent sign"),
        (
            BASE + "finetune: {published: [{name: x, accuracy: 91%, dataset: y}]}",
            "needs the `dataset`",
        ),
        (BASE + "finetune: {folds: 1}", "finetune.folds"),
        (BASE + "finetune: {folds: 7}", "fewer distinct texts than the 7 folds"),
        (BASE + "frontier: {gpus: [a100]}", "could be 'A100 SXM 40GB' or 'A100 SXM 80GB'"),
        (BASE + "frontier: {gpus: [t4, Tesla T4]}", "the T4 is listed twice"),
        (BASE + "frontier: {gpus: {name: Mine, memory_gb: 8}}", "its gb_per_s, fp32_tflops"),
        (BASE + "frontier: {gpus: {name: t4, price: 1}}", "frontier.gpus[1].price: unknown key"),
        (BASE + "frontier: {gpus: [], measure: false}", "nothing to do"),
        (BASE + "frontier: {epoch_batch_sizes: 4}", "has 4, which `batch_sizes` lacks"),
        (MODELS + "frontier: {}\ninference: {}", "datasets: this key is required"),
        (BASE + "threads: atuo", "neither 'auto' nor"),
        (BASE + "profile: false", "profile: expected keys"),
        (BASE + "profile: {datasets: [review]}", "Did you mean 'reviews'?"),
        (BASE + "seed: 1\nseed: 2", "line 4: this is not valid YAML: 'seed' is given twice"),
        (BASE + "profile:\n\tmax_rows: 3", "not tabs"),
        ("model: [./model]\n" + DATASETS, "model: unknown key. Did you mean 'models'?"),
        ("models: [./modle]\n" + DATASETS, "Did you mean 'model'?"),
        ("models: [./model, ./model]\n" + DATASETS, "two are called './model'"),
        ("models: [{source: ./model, revison: a}]\n" + DATASETS, "Did you mean 'revision'?"),
        ("models: [{source: ./model, revision: a}]\n" + DATASETS, "is a folder"),
        (MODELS, "datasets: this key is required"),
        (MODELS + "datasets: [reveiws.csv]", "Did you mean 'reviews.csv'?"),
        (MODELS + "datasets: [{path: reviews.csv, text: txet}]", "Did you mean 'text'?"),
        (MODELS + "datasets: [{path: reviews.csv, label: lable}]", "Did you mean 'label'?"),
        (MODELS + "datasets: [{path: reviews.csv, encoding: uft-8}]", "Did you mean 'utf-8'?"),
        (MODELS + "datasets: [reviews.csv]\nfinetune: {}", "needs a dataset with a `label`"),
        ("# Nothing yet.", "must hold keys"),
    ],
)
def test_a_fault_is_named_once_with_its_nearest_spelling(text, expected):
    message = refusal(text)
    assert expected in message
    assert message.count("\n") <= 1


def test_several_faults_come_in_one_message():
    message = refusal("models: [./nope]\ndatasets: [a.csv, {path: reviews.csv, text: body}]")
    assert [line.split(":")[0] for line in message.splitlines()[1:]] == [
        "  - model './nope'",
        "  - dataset 'a'",
        "  - dataset 'reviews'",
    ]


def test_a_model_that_the_hub_lacks_is_refused_with_a_known_one(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "Did you mean 'bert-base-uncased'?" in refusal("models: bert-base-uncasd\n" + DATASETS)


@pytest.mark.parametrize(
    "section",
    ["finetune: {folds: 1000000000}", f"inference: {{batch_sizes: {list(range(1, 10_002))}}}"],
    ids=["folds", "cells"],
)
def test_a_grid_that_would_never_finish_is_refused_without_listing_it(section):
    assert "over the limit of 20,000" in refusal(BASE + section)


def test_the_keys_for_reading_a_file_take_what_people_type():
    keys = "header: No, skip_rows: 2, separator: None, quote: none, sheet: 2024, clean: {}"
    (dataset,) = load(
        f"models: m\ndatasets: {{path: 'https://h/a%20b.csv.gz?k=1', {keys}}}"
    ).datasets
    assert dataset.reading() == ReadOptions(
        header=False, skip_rows=[2], separator="", quote="", sheet="2024"
    )
    assert (dataset.name, dataset.cleaning()) == ("a b", None)
    assert load("models: m\ndatasets: {path: t, header: 1}").datasets[0].header is not True


def test_a_section_left_out_does_not_run_and_an_empty_one_takes_defaults():
    study = load(BASE + "inference: {}\nprofile:\n")
    assert list(study.sections()) == ["inference", "profile"]
    assert study.inference.engines == ["padded", "packed"]
    assert study.models[0].name == "./model"


def test_values_are_read_as_people_type_them():
    study = load(
        MODELS + "datasets: {name: 007, path: reviews.csv, text: 2020, label: no}\n"
        "finetune: {learning_rates: 5e-5, batch_sizes: '8', max_rows: all}\n"
        "device:\N{NO-BREAK SPACE}CPU"
    )
    (dataset,) = study.datasets
    assert study.device == ["cpu"]
    assert (dataset.name, dataset.text, dataset.label) == ("007", ["2020"], "no")
    assert (study.finetune.learning_rates, study.finetune.batch_sizes) == ([5e-5], [8])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_study_saved_on_windows_reads_the_same(encoding):
    text = MODELS + "datasets: [{name: Café, path: reviews.csv}]\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text)


def test_a_given_file_replaces_the_default_whole_and_config_values_go_on_top():
    load(BASE + "profile: {}")
    Path("other.yaml").write_text(BASE + "inference: {repeats: 5, max_rows: 9}")
    study = load_study(STUDY_SCHEMA, [Path("other.yaml")], {"inference": {"repeats": "2"}})
    assert (study.profile, study.inference.repeats, study.inference.max_rows) == (None, 2, 9)


def test_a_grid_gives_one_job_for_each_configuration_and_fold():
    jobs = load(BASE + "finetune: {batch_sizes: [8, 16], folds: 2}").finetune.planned_folds()
    assert [(job.batch_size, job.fold) for job in jobs] == [(8, 1), (8, 2), (16, 1), (16, 2)]


@pytest.mark.parametrize("path", [ROOT / "config.yaml", *ROOT.glob("studies/*.yaml")], ids=str)
def test_the_shipped_studies_are_valid(path):
    study = load_study(STUDY_SCHEMA, [path])
    assert study.sections()
    if study.data_folder == ".":
        assert all((ROOT / dataset.path).exists() for dataset in study.datasets)


def test_a_hub_pin_moves_only_on_request(monkeypatch):
    latest = ["aaa"]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: [])
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda _, name, revision: f"/snapshots/{revision or latest[0]}/{name}",
    )

    def commit(model):
        lock = resolve(load(f"models: [{model}]\n" + DATASETS))
        lock.save()
        return next(iter(lock.models.values())).revision

    assert commit("org/name") == "aaa"
    latest[0] = "bbb"
    assert commit("{source: org/name, revision: ccc}") == "ccc"
    assert commit("org/name") == "aaa"
    Path("results/study.lock.json").unlink()
    assert commit("org/name") == "bbb"


@pytest.mark.parametrize(
    ("keys", "more", "message"),
    [
        ({"label": ["a", "b"], "label_kind": "number"}, {}, "takes one column"),
        ({"label_kind": "multi", "positive": "x"}, {}, "`positive` is for two classes"),
        ({}, {"metric": "spearman"}, "has the score 'spearman'"),
        ({}, {"requirements": {"max_rmse": 1}}, "max_rmse: no dataset"),
        ({"label_kind": "number"}, {}, "the label 'no' is not a number"),
    ],
)
def test_keys_that_do_not_suit_the_kind_of_label_are_refused(here, models, keys, more, message):
    save_table(here / "t.csv", labelled_rows(20))
    dataset = {"path": "t.csv", "text": "text", "label": "label"} | keys
    given = {"models": [str(models["bert"])], "datasets": [dataset], "screen": {}} | more
    with pytest.raises((UserError, ValueError), match=message):
        resolve(STUDY_SCHEMA.model_validate(given))

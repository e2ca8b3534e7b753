"""Settling exactly which model a study means."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from transformerbench.checkpoints.recipe import MODULES_FILE, Module, listed_modules, read_json
from transformerbench.checkpoints.source import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    WEIGHT_FILES,
    ModelPin,
    folder_revision,
    holds,
)
from transformerbench.data.hub import cause, downloaded
from transformerbench.errors import DownloadError, Message, UserError, nearest, suggest_path
from transformerbench.study.models import ModelSettings

WELL_KNOWN = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilgpt2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "openai-community/gpt2",
]


def pin_model(
    model: ModelSettings, commits: dict[str, str], known: Iterable[ModelPin] = ()
) -> ModelPin:
    """A folder is read on every run. The hub is asked once, and `commits` keeps its answer.

    `known` are the pins of an earlier run, which spare asking the hub for a model's files.
    """
    random, code = model.weights == "random", model.trust_remote_code
    pinned = partial(ModelPin, random_weights=random, remote_code=code)
    if _is_local(model.source):
        folder = Path(model.source).expanduser()
        _check_folder(folder, model)
        revision = folder_revision(folder, code)
        pin = pinned(repository=None, folder=folder, revision=revision)
        return _with_contents(pin, folder, commits)
    asked = f"{model.source}@{model.revision or 'main'}"
    if asked not in commits:
        commits[asked] = _hub_config(model).parent.name
    pin = pinned(repository=model.source, folder=None, revision=commits[asked])
    for before in known:
        if before.revision == pin.revision and before.modules is not None and not before.adapter:
            return pin.model_copy(update={"modules": before.modules or _implied_modules(pin)})
    return _with_hub_contents(pin, commits)


def _with_hub_contents(pin: ModelPin, commits: dict[str, str]) -> ModelPin:
    marks = (MODULES_FILE, ADAPTER_CONFIG)
    listed = _hub_files(str(pin.repository), pin.revision)
    cached = {name: path for name in marks if (path := _cached(pin, name))}
    if listed is None and not cached:  # the listing has failed, but the files may still come
        with suppress(DownloadError):
            listed = [name for name in marks if _hub_has(pin, name)]
    if any(name in (listed or ()) and name not in cached for name in marks):
        return _with_contents(pin, pin.download_settings(), commits)
    if cached:
        return _with_contents(pin, next(iter(cached.values())).parent, commits)
    implied = _implied_modules(pin)
    return pin if listed is None and not implied else pin.model_copy(update={"modules": implied})


def _cached(pin: ModelPin, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(str(pin.repository), name, revision=pin.revision)
    return Path(path) if isinstance(path, str) else None


def _implied_modules(pin: ModelPin) -> list[Module]:
    """Those of a hub model whose config alone says how it pools."""
    return listed_modules(config.parent) if (config := _cached(pin, "config.json")) else []


def _hub_has(pin: ModelPin, name: str) -> bool:
    from huggingface_hub import errors, hf_hub_download

    try:
        downloaded(hf_hub_download, str(pin.repository), name, revision=pin.revision)
    except (errors.EntryNotFoundError, errors.RevisionNotFoundError):
        return False
    return True


def _hub_files(repository: str, commit: str) -> list[str] | None:
    """`None` if neither the cache nor the hub can say."""
    from huggingface_hub import errors, get_cached_repo_tree, list_repo_files

    try:
        return [file.path for file in get_cached_repo_tree(repository, revision=commit)]
    except errors.CachedRepoTreeNotFoundError:
        pass
    try:
        return list_repo_files(repository, revision=commit)
    except Exception:  # the hub's client has changed its HTTP library, and so its errors
        return None


def _with_contents(pin: ModelPin, folder: Path, commits: dict[str, str]) -> ModelPin:
    """Adds the recipe's modules, and whether the folder is an adapter for another model."""
    body = _body_folder(folder)
    adapter = (body / ADAPTER_CONFIG).is_file()
    # Transformers, too, takes an adapter on the hub to be for the base that it names.
    beside = pin.folder and (body / "config.json").is_file() and holds(body, WEIGHT_FILES)
    base = _pin_base(pin, body, commits) if adapter and not beside else None
    modules = listed_modules(folder)
    return pin.model_copy(update={"modules": modules, "adapter": adapter, "base": base})


def _pin_base(pin: ModelPin, folder: Path, commits: dict[str, str]) -> ModelPin:
    path = folder / ADAPTER_CONFIG
    settings = read_json(path)
    if not (source := settings.get("base_model_name_or_path")):
        raise UserError(f"{path} names no base model. Set `base_model_name_or_path` in it.")
    if pin.repository and _is_local(source):
        raise UserError(
            f"The adapter {pin.repository} is for {source!r}, a folder on its author's machine. "
            f"Download it, and set `base_model_name_or_path` in its {ADAPTER_CONFIG}."
        )
    local = Path(source).expanduser()
    if source == pin.repository or (local / ADAPTER_CONFIG).exists():
        raise UserError(
            f"{path} names another adapter, {source!r}, as its base model. Merge that one first."
        )
    base = ModelSettings(
        source=source,
        revision=None if _is_local(source) else settings.get("revision"),
        weights="random" if pin.random_weights else "pretrained",
        trust_remote_code=pin.remote_code,
    )
    try:
        return pin_model(base, commits)
    except UserError as error:
        raise UserError(
            f"{path} is an adapter whose base model cannot be loaded: {error} "
            "`base_model_name_or_path` in that file names the base."
        ) from None


def config_folder(source: str, remote_code: bool) -> Path:
    """Where a model's config.json is. Its weights are neither read nor fetched."""
    if not source.strip():
        raise UserError("Name a model: a hub id, or a folder with a config.json.")
    if not _is_local(source):
        model = ModelSettings(source=source, weights="random", trust_remote_code=remote_code)
        folder = _hub_config(model).parent
    else:
        folder = Path(source).expanduser()
        folder = folder.parent if folder.name == "config.json" else folder
        model = ModelSettings(source=str(folder.absolute()), weights="random")
        _check_folder(folder, model)
    if (folder / "config.json").is_file() and not model.trust_remote_code:
        return folder
    return pin_model(model, {}).fetch(weights=False)


def _is_local(source: str) -> bool:
    folder = Path(source).expanduser()
    return folder.exists() or source.startswith((".", "/", "~")) or len(folder.parts) > 2


def _body_folder(folder: Path) -> Path:
    """The first releases of sentence-transformers saved the transformer in a subfolder."""
    modules = listed_modules(folder)
    return folder / modules[0].path if modules else folder


def _check_folder(folder: Path, model: ModelSettings) -> None:
    if not folder.exists():
        raise UserError(f"the folder {folder} does not exist. {suggest_path(folder)}")
    body = _body_folder(folder)
    adapter = (body / ADAPTER_CONFIG).is_file()
    if not (adapter or (body / "config.json").is_file()):
        raise UserError(f"{body} is not a folder with a config.json, as `save_pretrained` writes.")
    if model.revision:
        raise UserError(f"`revision` is for models on the hub, but {folder} is a folder.")
    if model.weights != "random" and not holds(body, ADAPTER_WEIGHTS if adapter else WEIGHT_FILES):
        lacked: Message = "weights for its adapter" if adapter else "weights"
        raise UserError(f"{body} holds no {lacked}. Add them, or set `weights: random`.")


def _hub_config(model: ModelSettings) -> Path:
    """The repository's config.json or, if it is only an adapter, the adapter's config."""
    # Slow to import, and needed only for a model that is not yet pinned.
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    download = partial(downloaded, hf_hub_download, model.source, revision=model.revision)
    try:
        # Offline, this answers from the cache, whose folders are named for their commits.
        try:
            return download("config.json")
        except (errors.EntryNotFoundError, DownloadError):
            return download(ADAPTER_CONFIG)
    except errors.RevisionNotFoundError:
        raise UserError(f"{model.source} has no revision {model.revision!r}.") from None
    except (DownloadError, OSError, errors.EntryNotFoundError) as error:
        folders = [
            str(path.parent) for glob in ("*", "*/*") for path in Path().glob(f"{glob}/config.json")
        ]
        short = [name.split("/")[1] for name in WELL_KNOWN]
        match = nearest(model.source, [*folders, *WELL_KNOWN, *short])
        hint = f"Did you mean {match!r}? " if match and match != model.source else ""
        raise UserError(
            f"{model.source!r} is not a folder, and the hub did not supply it "
            f"({cause(error)}). {hint}A first use needs the network, and a private or "
            "gated model needs `hf auth login`."
        ) from None

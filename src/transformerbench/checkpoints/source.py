"""A model's exact identity, and the folder that holds its files."""

import tempfile
from functools import cache
from glob import escape
from pathlib import Path

from pydantic import BaseModel

from transformerbench.checkpoints.recipe import (
    NO_RECIPE,
    Module,
    Recipe,
    listed_modules,
    read_recipe,
)
from transformerbench.data.hub import cause, downloaded, is_offline
from transformerbench.errors import DownloadError, Message, UnsupportedModelError, UserError
from transformerbench.storage.files import digest, file_sha256

SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.codes", "*.tiktoken", "*.spm"]
CODE_FILES = ["*.py"]
# In order of preference. A repository often holds both, and one is enough.
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]
ADAPTER_WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin"]
WHOLE_WEIGHTS = ["model.safetensors", "pytorch_model.bin", *ADAPTER_WEIGHTS]
VOCABULARIES = ["tokenizer.json", "vocab.*", "*.model"]
TOKENIZER_FILES = [*VOCABULARIES, "merges.txt", "tokenizer_config.json", "*tokens*.json"]
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FOLDER = "transformerbench_adapter"  # within the folder that `fetch` returns


class Finalist(BaseModel, frozen=True):
    """A model that `screen` will choose."""

    screen: Path  # its record
    rank: int  # from 1
    # Models that need longer for one training pass over the screened rows are passed over.
    most_epoch_seconds: float | None = None


class ModelPin(BaseModel):
    """A hub repository at a commit, or a folder with the digest of its files."""

    repository: str | None
    folder: Path | None
    revision: str
    random_weights: bool
    remote_code: bool = False
    adapter: bool = False
    base: "ModelPin | None" = None  # of an adapter that does not lie beside its base's weights
    modules: list[Module] | None = None  # that modules.json lists; `None` if that is not known
    follows_recipe: bool = False  # whether this job needs the recipe, and its files
    prompt: str = ""  # that its authors ask for in a classifier, although its recipe lacks it
    # If set, the other fields are a stand-in's until the job starts and looks the model up.
    finalist: Finalist | None = None

    @property
    def recipe_modules(self) -> list[Module]:
        """An adapter that has no recipe of its own takes its base's."""
        return self.modules or (self.base.recipe_modules if self.base else [])

    @property
    def recipe_output(self) -> str | None:
        """The task that its recipe is for, if it has one. A cross-encoder lists one module."""
        count = len(self.recipe_modules)
        return None if not count else "classification" if count == 1 else "embeddings"

    def recipe(self, folder: Path) -> Recipe:
        return read_recipe(folder).with_prompt(self.prompt) if self.follows_recipe else NO_RECIPE

    def usual_output(self) -> str:
        if self.finalist:
            return "embeddings"
        embeds = self.recipe_output == "embeddings" and not self.recipe_trouble(decides=True)
        return "embeddings" if embeds else "representations"

    def for_output(self, task: str) -> "ModelPin":
        """A classifier whose recipe cannot be followed still gives Transformers' logits."""
        if self.finalist:
            return self._following() if task == "embeddings" else self
        follows = task == self.recipe_output and (
            task == "embeddings" or not self.recipe_trouble(decides=True)
        )
        return self._following() if follows else self

    def _following(self) -> "ModelPin":
        base = self.base and self.base._following()
        return self.model_copy(update={"follows_recipe": True, "base": base})

    def recipe_trouble(self, decides: bool = False) -> Message | None:
        """Why its recipe cannot be followed, if it has one that cannot.

        If that `decides` what is measured, a download that may work next time is an error.
        """
        try:
            if self.recipe_output:
                read_recipe(self._following().fetch(weights=False))
        except (UnsupportedModelError, UserError) as error:
            if decides and isinstance(error, DownloadError) and not is_offline():
                raise DownloadError(
                    f"{error} Run again, or set HF_HUB_OFFLINE=1 to do without its recipe."
                ) from None
            return str(error)
        return None

    def recipe_warning(self, task: str) -> Message | None:
        """What to say if the task's outputs may not be what the authors intend, after the name."""
        if self.finalist:
            return None
        if task == "representations" and self.recipe_output == "embeddings":
            return (
                "has a sentence-transformers recipe, with pooling of its own. The task "
                "`representations` ignores it, and gives the plain mean of the hidden states. The "
                "task `embeddings` gives the vectors that the model's authors intend."
            )
        if task == self.recipe_output == "classification" and (why := self.recipe_trouble()):
            return f"is run on the bare texts, so its scores differ from CrossEncoder's: {why}"
        if task == "embeddings" and self.modules is None:
            return (
                "may have a sentence-transformers recipe, but neither the cache nor the hub can "
                "say, so mean pooling is used. Load it once with a network."
            )
        return None

    def fetch(self, weights: bool) -> Path:
        """A folder with the model's config, tokenizer and weights at its top, and any adapter in
        `ADAPTER_FOLDER`. A hub model is downloaded once, into the hub's own cache.
        """
        own = self._own_folder(weights and not self.random_weights)
        inner = self.modules[0].path if self.modules else ""
        if not (inner or self.adapter):
            return own
        base = [self.base.fetch(weights)] if self.base else []
        return Path(_linked(_overlay([*base, own, own / inner])).name)

    def can_be_fetched(self) -> bool:
        try:
            self.fetch(weights=True)
        except UserError:
            return False
        return True

    def _own_folder(self, weights: bool) -> Path:
        if self.folder is not None:
            if folder_revision(self.folder, self.remote_code) != self.revision:
                raise UserError(f"{self.folder} changed during the run. Run again.")
            return self.folder
        settings, inner = _settings_files(self.remote_code), ""
        folder = self._cached() or self._download(settings)
        for position, module in enumerate(self.modules or []):
            if position == 0 and module.path:
                inner = module.path
                self._download(settings, inner)
            elif position and self.follows_recipe and module.kind != "Normalize":
                if not (folder / module.path / "config.json").exists():
                    self._download(["config.json"], module.path)
                if weights and module.kind in ("Dense", "LayerNorm"):
                    self._fetch_weights(folder, module.path, WEIGHT_FILES)
        if weights:
            self._fetch_weights(folder, inner, ADAPTER_WEIGHTS if self.adapter else WEIGHT_FILES)
        return folder

    def _fetch_weights(self, folder: Path, within: str, patterns: list[str]) -> None:
        if holds(folder / within, WHOLE_WEIGHTS):
            return
        for pattern in patterns:
            # A download caches the repository's list of files. From then on, the hub's client
            # refuses offline use unless every settings file on that list is in the cache.
            self._download([*_settings_files(self.remote_code), pattern], within)
            if any((folder / within).glob(pattern)):
                return
        raise UserError(f"{self.repository} holds no weights for PyTorch.")

    def _cached(self) -> Path | None:
        """Without a network, the hub's client would try for half a minute before it looks here."""
        try:
            folder = self._download(SETTINGS_FILES, from_cache=True)
        except UserError:
            return None
        whole = holds(folder, VOCABULARIES) and (folder / "tokenizer_config.json").exists()
        return folder if whole and not self.remote_code else None

    def download_settings(self) -> Path:
        """Also those that a cache lacks because Transformers alone has filled it."""
        return self._download(_settings_files(self.remote_code))

    def _download(self, patterns: list[str], within: str = "", from_cache: bool = False) -> Path:
        from huggingface_hub import errors, snapshot_download  # slow, and planning needs neither

        inside = f"{escape(within)}/" if within else ""
        try:
            return downloaded(
                snapshot_download,
                str(self.repository),
                revision=self.revision,
                allow_patterns=[inside + pattern for pattern in patterns],
                ignore_patterns=[f"{inside}*/*"],
                local_files_only=from_cache,
            )
        except (DownloadError, errors.RevisionNotFoundError) as error:
            raise DownloadError(
                f"Not all of {self.repository}{f' ({within})' if within else ''} is in the cache, "
                f"and the hub cannot be reached or refuses it ({cause(error)})."
            ) from None


def _overlay(layers: list[Path]) -> tuple[tuple[str, Path], ...]:
    """The files of several folders by name. A later folder's file wins.

    The adapter is set apart, because Transformers would otherwise load it by rules of its own.
    """
    targets: dict[str, Path] = {}
    for layer in layers:
        files = {path.name: path.resolve() for path in layer.iterdir()}
        own_tokenizer = holds(layer, VOCABULARIES)
        targets = {
            name: path
            for name, path in targets.items()
            if not (own_tokenizer and any(map(Path(name).match, TOKENIZER_FILES)))
        }
        targets |= {name: path for name, path in files.items() if not name.startswith("adapter_")}
        if ADAPTER_CONFIG in files:
            targets[ADAPTER_FOLDER] = layer.resolve()
    return tuple(targets.items())


@cache  # which also keeps the folder until the process ends
def _linked(targets: tuple[tuple[str, Path], ...]) -> tempfile.TemporaryDirectory[str]:
    linked = tempfile.TemporaryDirectory(prefix="transformerbench-model-")
    for name, path in targets:
        Path(linked.name, name).symlink_to(path)
    return linked


def holds(folder: Path, patterns: list[str]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _settings_files(remote_code: bool) -> list[str]:
    return SETTINGS_FILES + CODE_FILES if remote_code else SETTINGS_FILES


def folder_revision(folder: Path, remote_code: bool = False) -> str:
    patterns = _settings_files(remote_code) + WEIGHT_FILES + ADAPTER_WEIGHTS
    places = {folder, *(folder / module.path for module in listed_modules(folder))}
    files = {path for place in places for pattern in patterns for path in place.glob(pattern)}
    return digest({p.relative_to(folder).as_posix(): file_sha256(p) for p in files if p.is_file()})

"""A model's exact identity, and the folder that holds its files."""

from pathlib import Path

from pydantic import BaseModel

from transformerbench.errors import UserError
from transformerbench.pipeline.files import digest, file_sha256

SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.codes", "*.tiktoken"]
CODE_FILES = ["*.py"]
# In order of preference. A repository often holds both, and one is enough.
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]
WHOLE_WEIGHTS = ["model.safetensors", "pytorch_model.bin"]
VOCABULARIES = ["tokenizer.json", "vocab.*", "*.model"]


class ModelPin(BaseModel):
    """A hub repository at a commit, or a folder with the digest of its files."""

    repository: str | None
    folder: Path | None
    revision: str
    random_weights: bool
    remote_code: bool = False

    def fetch(self, weights: bool) -> Path:
        """The model's folder. A hub model is downloaded once, into the hub's own cache."""
        if self.folder is not None:
            if folder_revision(self.folder, self.remote_code) != self.revision:
                raise UserError(f"{self.folder} changed during the run. Run again.")
            return self.folder
        settings = _settings_files(self.remote_code)
        folder = self._cached() or self._download(settings)
        if not weights or self.random_weights or any((folder / f).exists() for f in WHOLE_WEIGHTS):
            return folder
        for pattern in WEIGHT_FILES:
            # A download caches the repository's list of files. From then on, the hub's client
            # refuses offline use unless every settings file on that list is in the cache.
            if any(self._download([*settings, pattern]).glob(pattern)):
                return folder
        raise UserError(f"{self.repository} holds no weights for PyTorch.")

    def _cached(self) -> Path | None:
        """Without a network, the hub's client would try for half a minute before it looks here."""
        try:
            folder = self._download(SETTINGS_FILES, from_cache=True)
        except UserError:
            return None
        has_vocabulary = any(any(folder.glob(pattern)) for pattern in VOCABULARIES)
        whole = has_vocabulary and (folder / "tokenizer_config.json").exists()
        return folder if whole and not self.remote_code else None

    def _download(self, patterns: list[str], from_cache: bool = False) -> Path:
        from huggingface_hub import errors, snapshot_download  # slow, and planning needs neither

        try:
            return Path(
                snapshot_download(
                    str(self.repository),
                    revision=self.revision,
                    allow_patterns=patterns,
                    ignore_patterns=["*/*"],
                    local_files_only=from_cache,
                )
            )
        except errors.LocalEntryNotFoundError as error:
            raise UserError(
                f"Not all of {self.repository} is in the cache, and the hub cannot be reached."
            ) from error


def _settings_files(remote_code: bool) -> list[str]:
    return SETTINGS_FILES + CODE_FILES if remote_code else SETTINGS_FILES


def folder_revision(folder: Path, remote_code: bool = False) -> str:
    patterns = _settings_files(remote_code) + WEIGHT_FILES
    files = {path for pattern in patterns for path in folder.glob(pattern)}
    return digest({path.name: file_sha256(path) for path in files if path.is_file()})

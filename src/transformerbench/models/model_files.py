"""A model's folder as it was when it was loaded, which a pickle takes along to another process."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from transformerbench.checkpoints.recipe import listed_modules
from transformerbench.checkpoints.source import ADAPTER_FOLDER, CODE_FILES, SETTINGS_FILES, holds
from transformerbench.errors import UserError


class ModelFiles:
    def __init__(self, folder: Path, known: Iterable[str] = ()) -> None:
        """`known` are files that belong to the model, whatever their kind."""
        self.folder, self._known = folder.absolute(), list(known)
        self._stamps = self._stamps_now()

    def _stamps_now(self) -> dict[str, tuple[int, int]]:
        """The size and time of each file that loading may read, by its path within the folder."""
        places = {"", ADAPTER_FOLDER, *(module.path for module in listed_modules(self.folder))}
        paths = [self.folder / name for name in self._known]
        for place in map(self.folder.joinpath, places):
            older = () if holds(place, ["*model*.safetensors"]) else ("*model*.bin",)
            for pattern in (*SETTINGS_FILES, *CODE_FILES, "*.safetensors", *older):
                paths += place.glob(pattern)
        found = {path.relative_to(self.folder): path.stat() for path in paths if path.is_file()}
        return {str(name): (stat.st_size, stat.st_mtime_ns) for name, stat in found.items()}

    def __getstate__(self) -> dict[str, bytes]:
        with suppress(FileNotFoundError):
            contents = {name: (self.folder / name).read_bytes() for name in self._stamps}
            if self._stamps.items() <= self._stamps_now().items():
                return contents
        raise UserError(
            f"This Runner cannot be pickled, since the files in {self.folder} have changed or gone "
            "after it loaded them. Create a new Runner."
        )

    def __setstate__(self, contents: dict[str, bytes]) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="transformerbench-model-")
        self.folder, self._known = Path(self._temporary.name), list(contents)
        for name, content in contents.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)
        self._stamps = self._stamps_now()

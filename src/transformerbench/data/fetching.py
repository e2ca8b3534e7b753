"""A dataset at an address, fetched once into results/downloads/."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from transformerbench.data.hub import cause, downloaded
from transformerbench.data.unpacking import BLOCK_BYTES, check_size, choose_member, ending_of
from transformerbench.errors import DownloadError, UserError
from transformerbench.storage.files import DOWNLOADS, digest, file_sha256, replacing

ADDRESS = re.compile(r"[a-z][a-z0-9]+://", re.IGNORECASE)
KAGGLE = re.compile(
    r"(?:kaggle://|https://(?:www\.)?kaggle\.com/datasets/)"
    r"(?P<handle>[^/]+/[^/]+(?:/versions/\d+)?)(?:/data|/(?P<file>.+?))?/?"
)
PATIENCE_SECONDS = 60


def is_address(path: str) -> bool:
    return bool(ADDRESS.match(path))


def public_form(path: str) -> str:
    """Without the password and query that an address may hold, since reports are passed on."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", path) if is_address(path) else path


def file_name(path: str) -> str:
    return unquote(public_form(path).rstrip("/").split("/")[-1]) if is_address(path) else path


def check_sha256(actual: str, expected: str | None, name: str) -> None:
    if expected and actual != expected:
        raise UserError(
            f"{name} has the sha256 {actual}, not {expected}. If it was meant to change, "
            "update `sha256`."
        )


def fetched(address: str, sha256: str | None = None) -> Path:
    """Only a whole file with the right digest is kept, and nothing in its path is the server's."""
    folder, name = DOWNLOADS / digest(address), public_form(address)
    kept = next(folder.glob("*/table*"), None)  # in a folder that is named for its checksum
    if kept and sha256 in (None, kept.parent.name) and file_sha256(kept) == kept.parent.name:
        return kept
    scheme, cached = address.partition(":")[0].lower(), None
    if kaggle := KAGGLE.fullmatch(name):
        cached = _from_kaggle(kaggle["handle"], kaggle["file"], name)
    elif scheme == "hf":
        cached = _from_hub(address)
    elif scheme not in ("https", "http"):
        raise UserError(
            f"{name} is none of https://…, hf://datasets/OWNER/NAME/FILE and kaggle://OWNER/NAME."
        )
    ending = ending_of(cached.name if cached else file_name(address))
    path = folder / f"table{ending if re.fullmatch(r'[.a-z]{2,8}', ending) else ''}"
    with replacing(path) as scratch:
        if cached:
            check_size(cached.stat().st_size, name)
            shutil.copyfile(cached, scratch)
        else:
            _from_web(address, scratch, name)
        check_sha256(actual := file_sha256(scratch), sha256, name)
        (folder / actual).mkdir(exist_ok=True)
    final = path.replace(folder / actual / path.name)
    if kept and kept != final:
        kept.unlink()
    return final


def _from_web(address: str, target: Path, name: str) -> None:
    import requests  # like the other two clients, it loads only when it is needed

    try:
        with requests.get(address, stream=True, timeout=PATIENCE_SECONDS) as response:
            if response.status_code != requests.codes.ok:
                raise UserError(f"{name} answered {response.status_code} {response.reason}.")
            if urlsplit(address).scheme == "https" != urlsplit(response.url).scheme:
                raise UserError(f"{name} leads on to an address without https.")
            stated = response.headers.get("Content-Length", "")
            check_size(int(stated) if stated.isdecimal() else 0, name)
            with target.open("wb") as file:
                for block in response.iter_content(BLOCK_BYTES):
                    if not file.tell() and re.match(rb"\s*<(!doctype html|html)", block.lower()):
                        raise UserError(f"{name} is a web page. Give the file's own, raw address.")
                    file.write(block)
                    check_size(file.tell(), name)
    except requests.RequestException as error:
        # Its text would repeat the address with any password in it.
        raise UserError(f"{name} could not be fetched ({type(error).__name__}).") from None


def _from_hub(address: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, parse_hf_uri

    try:
        uri = parse_hf_uri(address)
        if not uri.path_in_repo:
            raise ValueError("it names no file")
        options = {"repo_type": uri.type, "revision": uri.revision}
        return downloaded(hf_hub_download, uri.id, uri.path_in_repo, **options)
    except (DownloadError, OSError, ValueError, errors.EntryNotFoundError) as error:
        raise UserError(
            f"{address} could not be fetched ({cause(error)}). It must name one file, as "
            "hf://datasets/OWNER/NAME/FILE does. A private or gated dataset needs `hf auth login`."
        ) from None


def _from_kaggle(handle: str, file: str | None, name: str) -> Path:
    try:
        import kagglehub
    except ImportError:
        raise UserError(f"{name} needs Kaggle's client: pip install kagglehub") from None
    try:
        found = Path(kagglehub.dataset_download(handle, path=file))
    except Exception as error:  # its errors share no base class
        raise UserError(f"{name} could not be fetched: {error}") from None
    if found.is_file():
        return found
    members = sorted(str(path.relative_to(found)) for path in found.rglob("*") if path.is_file())
    return found / choose_member(
        members, None, name, f"Add one to it, as in kaggle://{handle}/FILE"
    )

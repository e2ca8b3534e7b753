"""Getting at the one table in a compressed file or an archive."""

import bz2
import gzip
import lzma
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from transformerbench.data.reading import Limits, TableFile, gib
from transformerbench.errors import UserError, suggest
from transformerbench.storage.files import writing

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# By their first bytes, since a download or a renamed file may have any ending.
COMPRESSED: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
DAMAGED = (
    *(OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(zipfile.BadZipFile, tarfile.TarError),
)
WORKBOOK_PARTS = {"[Content_Types].xml", "META-INF/manifest.xml"}
PACKED_ENDINGS = re.compile(r"(\.(gz|gzip|bz2|xz|zst|zstd|zip|tar|tgz))+$", re.IGNORECASE)
TABLE_ENDINGS = re.compile(r"\.(csv|tsv|jsonl?|ndjson|parquet|xls[xmb]?|ods)$", re.IGNORECASE)
NO_DATA = re.compile(r"(^|/)(\.[^/]*|readme[^/]*|licen[cs]e[^/]*|thumbs\.db)$", re.IGNORECASE)
DEEPEST = 4
BLOCK_BYTES = 2**20


def inner_name(name: str) -> PurePosixPath:
    """`a.csv` for `a.csv.gz`."""
    return PurePosixPath(PACKED_ENDINGS.sub("", name))


def ending_of(name: str) -> str:
    return inner_name(name).suffix.lower()


def choose_member(
    members: Sequence[str], wanted: str | None, name: str, advice: str = "Name one in `file`"
) -> str:
    """The file that `wanted` names, or else the only one that can be the table."""
    if wanted:
        found = [m for m in members if m == wanted] or [
            m for m in members if m.endswith(f"/{wanted}")
        ]
        if not found:
            raise UserError(f"{name} holds no file {wanted!r}. {suggest(wanted, members)}")
    else:
        found = [member for member in members if not NO_DATA.search(member)]
        tables = [m for m in found if TABLE_ENDINGS.search(str(inner_name(m)))]
        # A JSON file may only describe the text file beside it.
        if any(ending_of(table) != ".json" for table in tables):
            found = tables
        else:
            found = tables + [m for m in found if ending_of(m) == ".txt"] or found
        if not found:
            raise UserError(f"{name} holds no table.")
    if len(found) > 1:
        raise UserError(f"{name} holds {len(found)} tables. {advice}. {suggest('', found)}")
    return found[0]


@contextmanager
def unpacked(table: TableFile) -> Iterator[TableFile]:
    """The file itself, or a scratch copy of what it holds. No name in an archive becomes a path."""
    size, name = table.path.stat().st_size, table.name
    check_size(size, name)
    room = min(max(Limits.UNPACKED_ALWAYS_BYTES, Limits.UNPACKED_TIMES * size), Limits.FILE_BYTES)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for depth in range(DEEPEST):
                with ExitStack() as stack:
                    stream, member = _inner(table, room, stack)
                    if stream is None:
                        break
                    table = table._replace(path=Path(scratch, str(depth)))
                    with writing(table.path), table.path.open("wb") as copy:
                        while block := stream.read(BLOCK_BYTES):
                            copy.write(block)
                            _check_room(copy.tell(), room, name)
                if member:
                    table = table._replace(ending=ending_of(member), member=member)
        except DAMAGED as error:
            raise UserError(f"{name} cannot be opened: {error}.") from error
        if table.reading.file and not table.member:
            raise UserError(f"{name} is not an archive, so `file` has nothing to choose from.")
        yield table


def check_size(size: int, name: str) -> None:
    if size > Limits.FILE_BYTES:
        raise UserError(f"{name} is over the limit of {gib(Limits.FILE_BYTES)}. Use a part of it.")


def _inner(table: TableFile, room: int, stack: ExitStack) -> tuple[IO[bytes] | None, str | None]:
    path, name, wanted = table.path, table.name, table.reading.file
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    for signature, open_compressed in COMPRESSED.items():
        if re.match(signature, start):
            return stack.enter_context(open_compressed(path)), None
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(zipfile.ZipFile(path))
        sizes = {info.filename: info.file_size for info in archive.infolist() if not info.is_dir()}
        if WORKBOOK_PARTS & set(sizes):
            _check_room(sum(sizes.values()), min(room, Limits.DOCUMENT_BYTES), name)
            return None, None
        member = choose_member(list(sizes), wanted, name)
        _check_room(sizes[member], room, name)
        return stack.enter_context(archive.open(member)), member
    if re.match(rb"ustar(\0|  \0)", start[257:]):
        tar = stack.enter_context(tarfile.TarFile(path))
        member = choose_member([info.name for info in tar if info.isfile()], wanted, name)
        return tar.extractfile(member), member
    return None, None


def _check_room(size: int, room: int, name: str) -> None:
    if size > room:
        raise UserError(
            f"{name} unpacks to more than {gib(room)}, the limit for such a file. If it "
            "is a real table, save it as plain CSV, or use a part of it."
        )

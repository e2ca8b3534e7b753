"""Datasets at an address, against a server on loopback and stand-ins for the two clients."""

import gzip
import hashlib
import http.server
import sys
import threading
from types import SimpleNamespace

import huggingface_hub
import pytest

from samples import CLEAN, NAMED, TEXTS
from transformerbench.data.fetching import fetched, public_form
from transformerbench.data.preparing import read_examples
from transformerbench.errors import UserError

CONTENT = gzip.compress(CLEAN.encode(), mtime=0)  # its digest is in a test id, so it must not vary
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = b"<!DOCTYPE html><p>Sign in" if self.path == "/page" else CONTENT
        self.send_response({"/gone": 404, "/moved": 302}.get(self.path, 200))
        self.send_header("Location", "/t.csv.gz")
        self.send_header(
            "Content-Length", {"/truncated": 999, "/huge": 2**50}.get(self.path, len(body))
        )
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(here, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as serving:
        serving.asked, serving.url = [], f"http://127.0.0.1:{serving.server_port}"
        threading.Thread(target=serving.serve_forever, args=[0.01]).start()
        yield serving
        serving.shutdown()


def kept(folder):
    return [path for path in (folder / "results").rglob("*") if path.is_file()]


@pytest.mark.parametrize("path", ["/t.csv.gz", "/get?id=1", "/..%2F..%2F$(id)%20x.csv"])
def test_an_address_is_fetched_once_into_the_results(here, server, path):
    first, again = (fetched(server.url + path, sha256) for sha256 in (None, SHA256))
    assert kept(here) == [first.resolve()] == [again.resolve()]
    assert first.stem == "table"
    assert len(server.asked) == 1
    assert read_examples(first, NAMED)[0].texts == TEXTS


def test_a_download_that_is_cut_short_later_is_fetched_again(here, server):
    fetched(server.url + "/t.csv.gz").write_bytes(CONTENT[:-9])
    assert fetched(server.url + "/t.csv.gz").read_bytes() == CONTENT
    assert (len(server.asked), len(kept(here))) == (2, 1)


def test_a_redirect_is_followed(server):
    assert fetched(server.url + "/moved").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("path", "sha256", "message"),
    [
        ("/t.csv.gz", "0" * 64, f"has the sha256 {SHA256}"),
        ("/gone", None, "answered 404"),
        ("/truncated", None, "could not be fetched"),
        ("/huge", None, "over the limit"),
        ("/page", None, "a web page"),
    ],
)
def test_a_bad_download_is_explained_and_not_kept(here, server, path, sha256, message):
    with pytest.raises(UserError, match=message) as refusal:
        fetched(server.url.replace("//", "//me:secret@") + path, sha256)
    assert "secret" not in str(refusal.value)
    assert kept(here) == []


def test_passwords_and_queries_are_not_shown():
    assert public_form("https://me:pw@host/a.csv?token=1") == "https://host/a.csv"
    assert public_form("what?.csv") == "what?.csv"


def test_a_hub_address_names_a_repository_a_revision_and_a_file(here, monkeypatch):
    asked = []

    def download(*place, **options):
        asked.append((*place, options))
        (here / "t.csv").write_text(CLEAN, "utf-8")
        return here / "t.csv"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    for _ in range(2):
        assert read_examples(fetched("hf://datasets/me/set@v1/x/t.csv"), NAMED)[0].texts == TEXTS
    assert asked == [("me/set", "x/t.csv", {"repo_type": "dataset", "revision": "v1"})]
    with pytest.raises(UserError, match="must name one file"):
        fetched("hf://datasets/me/set")


def test_a_kaggle_dataset_gives_its_one_table_or_the_one_named(here, monkeypatch):
    def download(handle, path=None):
        if not handle.startswith("me/set"):
            raise RuntimeError("403")
        return str(here / "set" / (path or ""))

    monkeypatch.setitem(sys.modules, "kagglehub", SimpleNamespace(dataset_download=download))
    (here / "set").mkdir()
    (here / "set" / "a.csv").write_text("a")
    (here / "set" / "cover.png").write_text("")
    assert fetched("https://www.kaggle.com/datasets/me/set/data").read_text() == "a"
    (here / "set" / "b.csv").write_text("b")
    with pytest.raises(UserError, match="kaggle://me/set/FILE"):
        fetched("kaggle://me/set")
    assert fetched("kaggle://me/set/versions/2/b.csv").read_text() == "b"
    with pytest.raises(UserError, match="could not be fetched: 403"):
        fetched("kaggle://other/set")


def test_a_missing_client_and_an_unknown_scheme_are_explained(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "kagglehub", None)
    with pytest.raises(UserError, match="pip install kagglehub"):
        fetched("kaggle://me/set")
    with pytest.raises(UserError, match="is none of"):
        fetched("s3://bucket/t.csv")

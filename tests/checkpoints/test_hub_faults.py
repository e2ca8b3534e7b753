"""A hub that fails: a proxy on loopback refuses every request, or a stand-in fails the listing."""

import http.server
import shutil
import threading

import huggingface_hub
import pytest
from huggingface_hub import errors

from recipes import save_recipe
from transformerbench.api import Runner, UserError
from transformerbench.data.fetching import fetched
from transformerbench.errors import DownloadError
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model

COMMIT = "a" * 40


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.refusals += 1
        self.send_error(403)

    do_GET = do_HEAD = do_CONNECT

    def log_message(self, *_):
        pass


@pytest.fixture
def snapshot(here, monkeypatch):
    """The place of me/model in an empty cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(here / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    (references := here / "cache/models--me--model/refs").mkdir(parents=True)
    (references / "main").write_text(COMMIT)
    return references.with_name("snapshots") / COMMIT


@pytest.fixture
def proxy(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.refusals = 0
        for name in ("http_proxy", "https_proxy", "no_proxy"):
            address = (
                "" if name == "no_proxy" else f"http://me:secret@127.0.0.1:{server.server_port}"
            )
            monkeypatch.setenv(name, address), monkeypatch.setenv(name.upper(), address)
        huggingface_hub.close_session()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def test_a_cached_model_runs_behind_a_proxy_that_refuses(snapshot, proxy, here):
    shutil.copytree(save_recipe(here / "model", "cls"), snapshot)
    cached, local = (Runner(each, task="embeddings")(["w1"]) for each in ("me/model", "model"))
    assert (cached == local).all()
    assert proxy.refusals


def test_what_the_cache_lacks_gives_a_message_without_the_password(snapshot, proxy, here):
    shutil.copytree(save_recipe(here / "model"), snapshot)
    shutil.rmtree(snapshot / "1_Pooling")
    (snapshot / "model.safetensors").unlink()
    for load in (Runner, "me/other"), (Runner, "me/model"), (fetched, "hf://datasets/me/set/t.csv"):
        with pytest.raises(UserError) as refusal:
            load[0](load[1])
        assert "secret" not in str(refusal.value)


def test_a_recipe_that_fails_to_download_is_not_taken_for_one_that_cannot_be_followed(
    snapshot, here, monkeypatch
):
    def failing(*_, **__):
        raise ConnectionResetError

    shutil.copytree(save_recipe(here / "model"), snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    pin = pin_model(ModelSettings(source="me/model"), {})
    assert pin.usual_output() == "embeddings"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", failing)
    with pytest.raises(DownloadError):
        pin.usual_output()


def test_a_listing_that_fails_does_not_hide_the_recipe(snapshot, here, monkeypatch):
    on_hub = save_recipe(here / "model", "cls")

    def one_file(_, filename, **__):
        if not (on_hub / filename).exists():
            raise errors.RemoteEntryNotFoundError.__new__(errors.RemoteEntryNotFoundError)
        snapshot.mkdir(parents=True, exist_ok=True)
        return shutil.copy(on_hub / filename, snapshot)

    def listing(*_, **__):
        raise ConnectionResetError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", one_file)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: snapshot)
    assert pin_model(ModelSettings(source="me/model"), {}).recipe_output == "embeddings"

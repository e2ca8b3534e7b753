"""`Batcher`, around runners that the tests can hold up."""

import asyncio
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import transformers
from fastapi.testclient import TestClient

from project import ROOT
from tiny import labelled_rows
from transformerbench.api import Batcher, Runner, UserError
from transformerbench.classify.saved import SETTINGS_FILE, SavedClassifier

TEXTS = [text for text, _ in labelled_rows(40)]
PATIENCE = 30  # seconds


class Gated:
    """Gives each text in capitals, but not before it is opened."""

    def __init__(self):
        self.entered, self.opened, self.batches = threading.Event(), threading.Event(), []

    def __call__(self, texts):
        self.entered.set()
        assert self.opened.wait(PATIENCE)
        self.batches.append(texts)
        return [text.upper() for text in texts]


def held_up(**options):
    """A batcher whose runner is busy with a first text."""
    runner = Gated()
    batcher = Batcher(runner, **options)
    batcher.submit("first")
    assert runner.entered.wait(PATIENCE)
    return runner, batcher


@pytest.fixture(scope="module")
def run(models):
    return Runner(models["bert"], engine="padded", threads=1)


def test_threads_and_coroutines_each_get_their_own_texts_row(run):
    async def ask(batcher):
        return await asyncio.gather(*(asyncio.wrap_future(batcher.submit(t)) for t in TEXTS))

    with Batcher(run, batch_size=8) as batcher, ThreadPoolExecutor(8) as pool:
        from_threads = list(pool.map(lambda text: batcher.submit(text).result(PATIENCE), TEXTS))
        from_coroutines = asyncio.run(ask(batcher))
    np.testing.assert_allclose([from_threads, from_coroutines], [run(TEXTS)] * 2, atol=1e-5)


@pytest.mark.parametrize("bad", [None, 7, b"bytes", "\ud800", ["a", "b", "c"]])
def test_a_bad_text_fails_only_its_own_request(run, bad):
    with Batcher(run, batch_size=6, wait_ms=1e3 * PATIENCE) as batcher:
        futures = [batcher.submit(text) for text in [*TEXTS[:3], bad, *TEXTS[3:5]]]
    assert isinstance(futures.pop(3).exception(), UserError)
    np.testing.assert_allclose([f.result() for f in futures], run(TEXTS[:5]), atol=1e-5)


def test_texts_that_arrive_meanwhile_share_batches_in_their_order():
    runner, batcher = held_up(batch_size=2)
    futures = list(map(batcher.submit, "abcde"))
    runner.opened.set()
    batcher.close()
    assert runner.batches == [["first"], ["a", "b"], ["c", "d"], ["e"]]
    assert [future.result() for future in futures] == list("ABCDE")


def test_a_batch_waits_until_it_is_full_or_its_time_is_up():
    runner = Gated()
    runner.opened.set()
    with Batcher(runner, batch_size=3, wait_ms=1e3 * PATIENCE) as batcher:
        first = batcher.submit("a")
        assert not runner.entered.wait(0.05)
        batcher.submit("b"), batcher.submit("c")
        assert (first.result(PATIENCE / 2), runner.batches) == ("A", [["a", "b", "c"]])
    assert Batcher(runner, wait_ms=1).submit("alone").result(PATIENCE) == "ALONE"


def test_a_full_queue_refuses_at_once_and_recovers():
    runner, batcher = held_up(queue_size=2)
    waiting = [batcher.submit("a"), batcher.submit("b")]
    with pytest.raises(queue.Full):
        batcher.submit("c")
    runner.opened.set()
    assert [future.result(PATIENCE) for future in waiting] == ["A", "B"]
    assert batcher.submit("d").result(PATIENCE) == "D"


def test_a_cancelled_request_is_not_computed():
    runner, batcher = held_up()
    assert batcher.submit("a").cancel()
    batcher.submit("b")
    runner.opened.set()
    batcher.close()
    assert runner.batches == [["first"], ["b"]]
    with pytest.raises(RuntimeError, match="closed"):
        batcher.submit("c")


def test_a_runner_that_loses_rows_gives_an_error_and_no_wrong_row():
    with pytest.raises(UserError, match="gave 0 results for 1"):
        Batcher(lambda texts: texts[1:]).submit("a").result(PATIENCE)


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"queue_size": 1.5}, {"wait_ms": -1}, {"runner": "a folder"}]
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(UserError, match=f"^{next(iter(options))}: "):
        Batcher(**{"runner": list} | options)


def test_the_web_server_in_the_docs_answers(here, models, monkeypatch):
    folder = here / "results/models/tickets"
    transformers.AutoModelForSequenceClassification.from_pretrained(models["bert"]).save_pretrained(
        folder
    )
    transformers.AutoTokenizer.from_pretrained(models["bert"]).save_pretrained(folder)
    saved = SavedClassifier(method="fine-tuned", labels=["no", "yes"])
    (folder / SETTINGS_FILE).write_text(saved.model_dump_json())
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
    (code,) = (block for block in blocks if "FastAPI" in block)
    server = {}
    exec(code, server)
    client = TestClient(server["app"])

    def ask(body):
        return client.post("/classify", content=body, headers={"content-type": "application/json"})

    (expected,) = server["run"].predict(TEXTS[:1])
    assert ask(f'{{"text": "{TEXTS[0]}"}}').json() == expected._asdict()
    assert ask('{"text": "\\ud800"}').status_code == 422
    assert "is empty" in ask('{"text": " "}').json()["detail"]
    assert ask(f'{{"text": "{"a " * 20_000}"}}').status_code == 413
    monkeypatch.setattr(server["batcher"], "_queue_size", 0)
    assert ask('{"text": "a"}').status_code == 503


def test_cancelled_requests_leave_the_queue_at_once():
    runner, batcher = held_up(queue_size=2)
    given_up = [batcher.submit("a"), batcher.submit("b")]
    assert all(future.cancel() for future in given_up)
    assert not wait(given_up, timeout=0).not_done
    futures = [batcher.submit("c"), batcher.submit("d")]
    runner.opened.set()
    assert [future.result(PATIENCE) for future in futures] == ["C", "D"]

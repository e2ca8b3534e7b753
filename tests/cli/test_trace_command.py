"""`transformerbench trace`."""

import json

import pytest

from tiny import shared
from tracing import launch, on_gpu, op, save
from transformerbench.cli import trace as tracing
from transformerbench.cli.main import main
from transformerbench.measure.records import MeasuredPeaks, PeakProbe

pytestmark = pytest.mark.usefixtures("here")
MATMUL = ("aten::mm", 4000, [1000, 1000], [1000, 1000])


@pytest.fixture
def trace(capsys):
    def run(*arguments):
        main(["trace", *map(str, arguments)])
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else " ".join(printed.split())

    return run


def test_a_real_trace_gives_the_promised_keys(trace):
    path = shared("traces/h100_bert_small.json.gz")
    found = trace(path, "--json")
    assert [found["busy_ms"], found["idle_ms"]] == pytest.approx([0.309438, 3.598387], rel=1e-3)
    assert found["operators"][0] == {
        "name": "aten::addmm",
        "ms": pytest.approx(0.197598, 1e-3),
        "calls": 26,
    }
    for costs in (found["kernels"], found["operators"]):
        assert costs == sorted(costs, key=lambda cost: -cost["ms"])
    assert (found["bound"], found["ceilings"]) == ("overhead", "advertised")
    assert "busy 0.309 ms, idle 3.60 ms" in trace(path)


def test_a_trace_without_kernels_is_unavailable_and_not_zero(trace):
    path = save([op("aten::mm", 0, 2000)])
    found = trace(path, "--json")
    assert (found["busy_ms"], found["idle_ms"], found["kernels"]) == (None, None, [])
    assert (found["clock"], found["operators"][0]["ms"], found["bound"]) == ("host", 2, None)
    assert "GPU time unavailable: the trace holds no kernels" in trace(path)


def test_two_traces_stand_side_by_side(trace):
    first = save(on_gpu(MATMUL, ("aten::add", 1000)), "a.json")
    second = save([*on_gpu(("aten::mm", 1000)), *launch(9, 2400, 2500, 500)], "b.json.gz")
    both = trace(first, second, "--json")
    assert [each["busy_ms"] for each in both["traces"]] == [5, 1.5]
    changes = {row["name"]: row["difference_ms"] for row in both["differences"]}
    assert [changes[name] for name in ("running", "idle", "aten::mm", "aten::add")] == [
        -3,
        0.5,
        -3,
        -1,
    ]
    assert "The largest change is 3.00 ms less in aten::mm." in trace(first, second)
    assert "only one of them has GPU times" in trace(first, save([op("aten::mm", 0, 9)]))


def test_here_holds_a_trace_to_this_machine_unless_it_cannot_be_from_it(trace, monkeypatch):
    amounts = {"matrix": 10**12, "memory": 10**11, "launch": 10**6}
    probes = [
        PeakProbe(
            quantity=kind, dtype="fp32" if kind == "matrix" else None, amount=amount, seconds=[1]
        )
        for kind, amount in amounts.items()
    ]
    monkeypatch.setattr(tracing, "peaks_of", lambda *_: MeasuredPeaks(probes=probes))
    found = trace(save([op("aten::mm", 0, *MATMUL[1:])]), "--here", "--json")
    assert (found["bound"], found["ceiling_share"], found["ceilings"]) == (
        "compute",
        0.5,
        "measured",
    )
    with pytest.raises(SystemExit, match="is from Another GPU"):
        trace(save(on_gpu(MATMUL), gpu="Another GPU"), "--here")


def test_names_cannot_steer_the_terminal(trace):
    printed = trace(save(on_gpu(("a\x1b[2Jb", 5)), gpu="\x1b]0;x\x07"))
    assert "\x1b" not in printed
    assert r"a\x1b[2Jb" in printed


def test_a_misspelt_file_is_named(trace):
    save([])
    with pytest.raises(SystemExit, match=r"Did you mean 'trace\.json'"):
        trace("trace.jsn")

"""Reading traces: their files, their nesting, busy and idle time, and the groups."""

import gzip
import json
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tiny import read_csv, shared
from tracing import launch, op, save, span, totals, traced
from transformerbench.errors import UserError
from transformerbench.traces import parsing
from transformerbench.traces.diagnosis import imported
from transformerbench.traces.summary import summarise
from transformerbench.traces.topdown import breakdown, outline

pytestmark = pytest.mark.usefixtures("here")
REAL = [
    *("h100_bert_small", "h100_qwen_0.5b", "nccl_multistream_train", "no_gpu_events"),
    *("a100_alexnet_2023", "b200_llm_eager", "v100_ddp_train_ns"),
]
SIMPLE = [op("aten::mm", 0, 10), *launch(1, 2, 20, 3000), op("aten::add", 30, 10)]
SIMPLE += launch(2, 32, 4020, 1000)


@cache
def real(name):
    return summarise(shared(f"traces/{name}.json.gz"), name)


def read(content):
    Path("typed.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return summarise(Path("typed.json"), "the trace")


def assert_adds_up(rows):
    for row in rows:
        if children := [child.ms for child in rows if child.parent == row.node]:
            assert sum(children) == pytest.approx(row.ms, rel=1e-6, abs=1e-9), row
        assert row.ms >= 0


@pytest.mark.parametrize("name", REAL[:2])
def test_real_traces_give_their_published_times(name):
    found, expected = real(name), shared(f"traces/expected/{name}")
    times = {row["type"]: float(row["time ms"]) for row in read_csv(expected / "gpu_timeline.csv")}
    assert found.busy_ms == pytest.approx(times["busy_time"], rel=1e-3)
    assert sum(found.idle_ms.values()) == pytest.approx(times["idle_time"], rel=1e-3)
    published = read_csv(expected / "ops_summary.csv")
    by_name = {row["name"]: float(row["total_direct_kernel_time_ms"]) for row in published}
    assert totals(found, "operator") == pytest.approx(by_name, rel=1e-3)
    assert totals(found, "operator", "calls") == {r["name"]: int(r["Count"]) for r in published}
    assert any("509 GPU events" in note for note in found.notes) == ("qwen" in name)


@pytest.mark.parametrize("name", REAL)
def test_every_level_of_a_real_trace_adds_up(name):
    rows = breakdown(imported(real(name)))
    assert_adds_up(rows)
    assert_adds_up([entry.node for entry in outline(rows)])
    assert ("kernel" in {row.level for row in rows}) == (name != "no_gpu_events")


def test_real_overlapping_streams_count_once():
    found = real("nccl_multistream_train")
    assert sum(totals(found, "operator").values()) > 1.1 * found.busy_ms
    assert max(totals(found, "group").items(), key=lambda item: item[1])[0] == "communication"


def test_a_real_bert_has_its_layers_in_the_right_groups():
    lines = [line for line in real("h100_bert_small").lines if line.operator == "aten::addmm"]
    calls = {
        group: sum(x.calls for x in lines if x.group == group) for group in {x.group for x in lines}
    }
    assert calls == {"attention": 4 * 4, "feed-forward": 4 * 2, "other matrix products": 2}


def test_self_time_leaves_out_children_but_not_neighbours_or_other_threads():
    found = traced(
        [
            op("copy", 0.1, 2000.2),
            op("linear", 0.1, 10_000),
            op("addmm", 2000.3, 7000),
            op("copy", 3000, 1000),
            op("gelu", 4000, 500, thread=2),
            op("late", 11_000.1, 1000),
            span("user_annotation", "step", 0, 20_000),
            {"ph": "i", "name": "marker"},
        ]
    )
    expected = {"addmm": 6, "copy": 3.0002, "linear": 0.9998, "gelu": 0.5, "late": 1}
    assert totals(found, "operator") == pytest.approx(expected)
    assert totals(found, "operator", "busy_ms")["gelu"] == 0.25
    assert (found.busy_ms, found.idle_ms) == (11, {"between operators": 1})


def test_times_since_1970_keep_their_nanoseconds():
    text = json.dumps([op("a", "A", 0.11), op("b", "B", 0.1)])
    found = read(text.replace('"A"', "1712195495505543.001").replace('"B"', "1712195495505543.112"))
    assert totals(found, "operator") == pytest.approx({"a": 0.00011, "b": 0.0001})


def test_a_kernel_belongs_to_the_innermost_operator_that_launched_it():
    early = span("kernel", "launched earlier", 0, 400, thread=7, correlation=9)
    events = [op("linear", 0, 100), op("addmm", 10, 50), early]
    found = traced(events + launch(1, 20, 500, 3000) + launch(2, 30, 3500, 1000))
    (line,) = found.lines
    assert (line.operator, line.calls, line.ms, line.kernels[0].calls) == ("addmm", 1, 4, 2)
    assert (found.busy_ms, found.idle_ms) == (4, {})


def test_overlapping_kernels_share_each_moment():
    events = [op("a", 0, 5), *launch(1, 1, 1000, 4000), op("b", 10, 5)]
    found = traced([*events, *launch(2, 11, 3000, 3000, stream=8), *launch(3, 13, 4000, 1000)])
    assert found.busy_ms == 5
    assert totals(found, "operator") == {"a": 4, "b": 3}
    assert totals(found, "operator", "busy_ms") == pytest.approx(
        {"a": 2.5 + 1 / 3, "b": 1.5 + 2 / 3}
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(*[st.integers(0, 60)] * 3, st.integers(1, 20)), min_size=1, max_size=12))
def test_any_kernels_give_the_union_and_a_tree_that_adds_up(kernels):
    events, covered = [], set()
    for number, (at, width, start, length) in enumerate(kernels):
        events += [op(f"op{number % 3}", at, width), *launch(number, at, start, length)]
        events.append(span("cuda_runtime", "cudaStreamSynchronize", at + 1, width))
        covered |= set(range(start, start + length))
    found = traced(events)
    assert found.busy_ms == pytest.approx(len(covered) / 1000)
    gaps = sum(later - earlier - 1 for earlier, later in pairwise(sorted(covered)))
    assert sum(found.idle_ms.values()) == pytest.approx(gaps / 1000)
    assert_adds_up(breakdown(imported(found)))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(*[st.integers(1, 30)] * 2, st.integers(1, 2)), min_size=1, max_size=12))
def test_any_operators_give_a_tree_that_adds_up(calls):
    events = [op(f"op{i}", at, width, thread=thread) for i, (at, width, thread) in enumerate(calls)]
    assert_adds_up(breakdown(imported(traced(events))))


def test_each_gap_has_its_cause():
    found = traced(
        [
            *launch(1, 0, 10, 90),
            *launch(2, 5, 103, 897),  # queued long before the first one ended
            op("aten::item", 390, 620),
            op("aten::_local_scalar_dense", 395, 610),
            span("cuda_runtime", "cudaStreamSynchronize", 400, 602),
            *launch(3, 1035, 1040, 60),
            *launch(4, 1290, 1300, 100),  # the host was simply late
            span("cuda_runtime", "cudaDeviceSynchronize", 1390, 12),
            *launch(5, 2390, 2400, 100),  # it had waited for 10 of these 1,000
            span("cuda_runtime", "cudaFree", 2600, 5000),  # slow, but with nothing to wait for
            *launch(6, 7690, 7700, 100),
            *launch(7, 7899, 9800, 100),  # launched 100 late, and then held up by something else
        ]
    )
    assert found.idle_ms == pytest.approx(
        {
            "between queued kernels": 0.003 + 1.9,
            "synchronisation": 0.040 + 0.010,
            "waiting for the host": 0.2 + 0.99 + 5.2 + 0.1,
        }
    )
    assert found.waits_most_in == "aten::item"


def test_a_backward_pass_goes_to_the_group_of_its_forward_pass():
    def numbered(name, start, length, number, backward=0):
        details = {"Sequence number": number, "Fwd thread id": backward}
        return op(name, start, length, thread=1 + backward, **details)

    found = traced(
        [
            span("python_function", "nn.Module: OPTDecoderLayer_0", 0, 100),
            span("python_function", "nn.Module: OPTAttention_0", 1, 20),
            span("python_function", "nn.Module: Linear_0", 2, 10),
            numbered("aten::addmm", 3, 1, 5),
            numbered("aten::empty", 15, 2, 6),  # shows the next number, but does not take it
            span("python_function", "nn.Module: Linear_1", 30, 10),
            numbered("aten::addmm", 31, 4, 6),
            numbered("aten::layer_norm", 50, 8, 7),
            numbered("autograd::engine::evaluate_function: AddmmBackward0", 200, 16, 6, 1),
            op("aten::mm", 201, 10, thread=2),
            numbered("autograd::engine::evaluate_function: AddmmBackward0", 300, 32, 5, 1),
            span("user_annotation", "Optimizer.step#AdamW.step", 400, 100),
            op("aten::mul_", 401, 64),
            op("aten::mm", 600, 128),
        ]
    )
    expected = {"attention": 35, "feed-forward": 20, "normalisation": 8, "optimizer": 64}
    expected["other matrix products"] = 128
    assert totals(found, "group") == pytest.approx({k: us / 1000 for k, us in expected.items()})


def test_the_format_of_2021_reads_like_todays():
    shapes = {"Input dims": [[2, 3], [3, 4]], "Input type": ["float", "float"], "External id": 3}
    found = traced(
        [
            span("Operator", "ProfilerStep#5", 0, 9000, "77"),
            span("Operator", "aten::mm", 10, 50, "77", **shapes),
            span(
                "Runtime", "cudaLaunchKernel", 20, 5, "-1234", correlation=8, **{"external id": 3}
            ),
            span("Kernel", "gemm", 100, 2000, "stream 7", correlation=8),
            span("Runtime", "cudaMemsetAsync", 70, 5, "77", correlation=9),
            span("Memset", "Memset (Device)", 3100, 500, "stream 7", correlation=9),
            span("Runtime", "cudaMemcpyAsync", 80, 5, "77", correlation=10),
            span("Memcpy", "Memcpy DtoH", 3600, 500, "stream 7", correlation=10),
        ]
    )
    assert totals(found, "operator") == {"aten::mm": 2, "(outside any operator)": 1}
    assert (found.busy_ms, sum(found.idle_ms.values()), found.steps) == (3, 1, 1)
    assert found.lines[0].flops == 48


def test_the_autograd_profilers_bare_list_gives_host_times_only():
    host = {"name": "add", "ph": "X", "ts": 1, "dur": 2000, "tid": 1, "pid": "CPU functions"}
    found = read(json.dumps([host, host | {"pid": "CUDA functions"}]))
    assert (found.clock, found.busy_ms) == ("host", 2)
    assert "torch.profiler" in found.unavailable


def test_a_graph_replay_and_a_trace_of_kernels_alone_are_counted():
    kernels = [span("kernel", name, 1000 * i, 500, 7, correlation=1) for i, name in enumerate("ab")]
    replay = traced([span("cuda_runtime", "hipGraphLaunch", -10, 5, correlation=1), *kernels])
    assert totals(replay, "operator") == {"(graph replay)": 1}
    alone = traced(kernels)
    assert (alone.busy_ms, alone.idle_ms) == (1, {"cause unknown": 0.5})


def test_no_kernels_means_unavailable_and_says_why():
    found = traced([op("aten::mm", 0, 10), launch(1, 2, 0, 0)[0]])
    assert (found.clock, found.launches) == ("host", True)
    assert "CUPTI" in found.unavailable
    assert imported(found).bound is None


def test_copies_without_their_kernels_are_no_gpu_time():
    copy = launch(1, 0, 9, 5, "Memcpy HtoD")
    assert traced([op("aten::mm", 0, 10), *copy]).clock == "gpu"
    assert traced([op("aten::mm", 0, 10), *copy, launch(2, 2, 0, 0)[0]]).clock == "host"


def test_a_compiled_kernel_is_no_communication_whatever_it_follows():
    events = [
        *launch(1, 0, 9, 1000, "triton_red_fused_all_reduce_mean_0"),
        *launch(2, 2, 1009, 2000, "ncclDevKernel"),
    ]
    assert totals(traced(events), "group") == {"other": 1, "communication": 2}


def test_lost_kernels_and_several_gpus_are_noted():
    events = [*launch(1, 0, 9, 1, device=0), *launch(2, 2, 9, 1, device=1), launch(3, 4, 0, 0)[0]]
    notes = " ".join(traced(events).notes)
    assert "1 of 3 launches have no kernel" in notes
    assert "2 GPUs worked" in notes


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, separators=(",", ":")),
        lambda text: json.dumps(dict(reversed(json.loads(text).items()))),
        lambda text: text.replace("\n ]\n}", ',\n ], "traceName": "C:\\Users\\x.json"}'),
    ],
    ids=["gzip", "mark", "utf-16", "crlf", "sorted", "reversed", "windows path"],
)
def test_a_trace_saved_another_way_reads_the_same(saved):
    text = save(SIMPLE, gpu="Tesla T4").read_text()
    assert saved(text) != text
    assert read(saved(text)) == read(text)
    assert (read(text).gpu, read(text).busy_ms) == ("Tesla T4", 4)


@pytest.mark.parametrize(
    "name",
    [
        b'{"device": "cpu"}(12): run',
        b"torch\\cuda\\__init__.py",
        b"a\x01\xff\nb",
        b'f("x")}, ["y"]',
    ],
)
def test_names_that_the_profiler_did_not_escape_lose_nothing(name):
    events = [span("python_function", "FRAME", 0, 9), *SIMPLE[:2], SIMPLE[2] | {"name": "FRAME"}]
    found = read(save([*events, *SIMPLE[3:]]).read_bytes().replace(b"FRAME", name))
    assert totals(found, "operator") == {"aten::mm": 3, "aten::add": 1}
    assert found.lines[0].kernels[0].name == name.decode(errors="replace")


@pytest.mark.parametrize("value", ["N/A", "inf", ""])
def test_values_that_are_not_json_lose_nothing(value):
    text = json.dumps([*SIMPLE[:3], *launch(2, 32, 4020, 1000, occupancy="VALUE")])
    assert read(text.replace('"VALUE"', value)).busy_ms == 4


def test_events_that_straddle_a_block_are_read_whole(monkeypatch):
    events = [e for i in range(300) for e in (op("a", 9 * i, 5), *launch(i, 9 * i, 9 * i + 5, 2))]
    whole = traced(events, gpu="Tesla T4")
    monkeypatch.setattr(parsing, "AHEAD", 300)
    assert traced(events, gpu="Tesla T4") == whole
    assert whole.busy_ms == 0.6


def test_a_trace_that_is_cut_off_anywhere_is_refused():
    text = save(SIMPLE).read_text()
    for end in range(text.rindex("]")):
        with pytest.raises(UserError, match=r"cut off|not a PyTorch"):
            read(text[:end])
    with pytest.raises(UserError, match="cut off"):
        read(gzip.compress(text.encode())[:-20])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na,b", "not a PyTorch profiler trace"),
        ('{"traceEvents": []}', "no time in PyTorch operators"),
        ("[1, 2, 3]", "no time in PyTorch operators"),
        (json.dumps([op("a", "soon", 1)]), "usable name, `ts` or `dur`"),
        (json.dumps([op("a", 1, float("nan"))]), "usable name, `ts` or `dur`"),
        (json.dumps({"traceEvents": SIMPLE}) * 2, "several traces"),
        (json.dumps([*SIMPLE, SIMPLE[1] | {"pid": 2}]), "several processes"),
    ],
    ids=["table", "empty", "numbers", "word", "nan", "joined", "merged"],
)
def test_what_is_no_trace_is_refused_by_name(content, message):
    with pytest.raises(UserError, match=f"the trace .*{message}"):
        read(content)

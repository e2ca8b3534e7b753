import pytest

from tiny import read_csv, shared
from transformerbench.analysis.traces import costs, read_costs


def span(category, name, start, length, thread=1, **arguments):
    event = {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length}
    return event | {"pid": 1, "tid": thread, "args": arguments}


def test_self_time_leaves_out_children_but_not_neighbours_or_other_threads():
    events = [
        span("cpu_op", "copy", 0.1, 2000.2),
        span("cpu_op", "linear", 0.1, 10_000),
        span("cpu_op", "addmm", 2000.3, 7000),
        span("cpu_op", "copy", 3000, 1000),
        span("cpu_op", "gelu", 4000, 500, thread=2),
        span("user_annotation", "step", 0, 20_000),
        {"ph": "i", "name": "marker"},
    ]
    assert costs(events).host_operators == [
        ("addmm", pytest.approx(6), 1),
        ("copy", pytest.approx(3.0002), 2),
        ("linear", pytest.approx(0.9998), 1),
        ("gelu", 0.5, 1),
    ]


def test_a_kernel_belongs_to_the_innermost_operator_that_launched_it():
    found = costs(
        [
            span("cpu_op", "linear", 0, 100),
            span("cpu_op", "addmm", 10, 50),
            span("cuda_runtime", "cudaLaunchKernel", 20, 5, correlation=1),
            span("cuda_driver", "cuLaunchKernel", 30, 5, correlation=2),
            span("kernel", "gemm", 500, 3000, thread=7, correlation=1),
            span("kernel", "gemm", 3500, 1000, thread=7, correlation=2),
            span("kernel", "launched earlier", 0, 400, thread=7, correlation=0),
        ]
    )
    assert (found.gpu_operators, found.kernels) == ([("addmm", 4, 1)], [("gemm", 4, 2)])


@pytest.mark.parametrize("name", ["h100_bert_small", "h100_qwen_0.5b"])
def test_real_gpu_traces_give_their_published_operator_times(name):
    published = read_csv(shared(f"traces/expected/{name}/ops_summary.csv"))
    expected = {row["name"]: float(row["total_direct_kernel_time_ms"]) for row in published}
    found = read_costs(shared(f"traces/{name}.json.gz"))
    assert {op.name: op.self_ms for op in found.gpu_operators} == pytest.approx(expected, rel=1e-3)
    assert sum(k.self_ms for k in found.kernels) == pytest.approx(sum(expected.values()), rel=1e-3)

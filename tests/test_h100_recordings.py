"""What one H100 80GB really gave, with driver 580, torch 2.11 and Transformers 5.17.

The files in stored/h100 come from the stages of benchmarks/gpu.
"""

import gzip
import json
from pathlib import Path

import pytest
from transformers import AutoConfig

from tracing import totals
from transformerbench.reporting import telemetry
from transformerbench.simulator.catalogue import reported_gpu
from transformerbench.simulator.memory import memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.records import Workload
from transformerbench.storage.records import TelemetrySample
from transformerbench.traces.summary import summarise

STORED = Path(__file__).parent / "stored" / "h100"
H100 = reported_gpu("NVIDIA H100 80GB HBM3")
ON_GPU = ("kernel", "gpu_mem")


def readings(name):
    return [TelemetrySample(**r) for r in json.loads((STORED / "readings.json").read_text())[name]]


def test_the_energy_of_a_busy_gpu_is_the_counters_though_its_power_reading_lags():
    """Seven passes of BERT-base in fp32, which settle at 680 W."""
    seen = readings("metered")
    energy = telemetry.energy_of(seen)
    assert (energy.gpu_energy_source, energy.short_window) == ("counter", False)
    assert energy.gpu_energy_j / seen[-1].seconds == pytest.approx(680, rel=0.05)
    uncounted = [reading.model_copy(update={"gpu_energy_j": None}) for reading in seen]
    assert telemetry.energy_of(uncounted).gpu_energy_j < 0.8 * energy.gpu_energy_j


def test_one_reading_at_the_power_cap_is_no_reason_to_warn():
    def warnings(seen):
        job = telemetry.MonitoredJob(step="ceilings", device="cuda")
        row = telemetry.TelemetryRow(
            **vars(job) | vars(telemetry.summarise_telemetry(seen, "cuda"))
        )
        return telemetry._warnings([row])

    seen = readings("ceilings")
    assert seen[-1].gpu_throttling == ["power cap"]
    assert warnings(seen) == []
    (warning,) = warnings(seen + [seen[-1].model_copy(update={"seconds": s}) for s in (5, 6)])
    assert "lowered its clock (power cap) during ceilings" in warning


def test_a_trace_of_the_packed_engine_has_berts_layers_in_their_groups():
    """Two batches of BERT-base in fp32, each with four matmuls in a layer, and the pooler's."""
    found = summarise(STORED / "packed_bert.trace.json.gz", "the trace")
    calls, groups = totals(found, "operator", "calls"), totals(found, "group")
    assert calls["aten::_efficient_attention_forward"] == 2 * 12
    assert calls["aten::addmm"] == 2 * (4 * 12 + 1)
    events = json.loads(gzip.decompress((STORED / "packed_bert.trace.json.gz").read_bytes()))
    on_gpu = [e["dur"] for e in events["traceEvents"] if e.get("cat", "").startswith(ON_GPU)]
    assert found.busy_ms == pytest.approx(sum(on_gpu) / 1e3, rel=1e-3)
    assert groups["feed-forward"] + groups["attention"] > 0.95 * found.busy_ms


@pytest.mark.slow
def test_the_predicted_frontier_of_bert_base_is_the_measured_one():
    predictor = Predictor(AutoConfig.for_model("bert"), Workload(dtype="fp16"))
    memory = memory_on(predictor.recordings(H100).at(16, 512), H100)
    assert (memory.allocated_mib, memory.used_mib) == pytest.approx((4797, 5871), rel=0.01)
    assert 193 <= predictor.frontier(H100, 1024).longest_fit < 212  # the first fitted

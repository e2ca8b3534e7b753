"""The published GPU measurements, each with the step that the simulator takes it to be."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from transformers import AutoConfig

from transformerbench.simulator.catalogue import GpuSpec, find_gpu
from transformerbench.simulator.efficiency import CalibratedShare
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.recorded_step import Recording
from transformerbench.simulator.records import Range, Workload

LARGE = {"hidden_size": 1024, "intermediate_size": 4096}
LARGE |= {"num_hidden_layers": 24, "num_attention_heads": 16}
CONFIGS = {
    "bert": AutoConfig.for_model("bert"),
    "bert-large": AutoConfig.for_model("bert", **LARGE),
    "distilbert": AutoConfig.for_model("distilbert"),
    "mistral": AutoConfig.for_model("mistral", max_position_embeddings=32_768),
    "llama": AutoConfig.for_model("llama", max_position_embeddings=4096),
}
PAGES = {
    "bert_base_a100": ("bert", "A100 SXM 80GB"),
    "distilbert_rtx2060": ("distilbert", "RTX 2060"),
}
# NVIDIA's guide does not name their forms. These are the ones of its time.
GUIDE_GPUS = {"A100": "A100 SXM 40GB", "T4": "T4", "V100": "V100 SXM2 16GB"}
LAMBDA_GPUS = {
    "A100_SXM4": "A100 SXM 40GB",
    "A100_PCIe": "A100 PCIe 40GB",
    "A100_80GB_SXM4": "A100 SXM 80GB",
    "A100_80GB_PCIe": "A100 PCIe 80GB",
    "3080": "RTX 3080",
    "3090": "RTX 3090",
    "A40": "A40",
    "A6000": "RTX A6000",
}

BARE = Workload(optimizer="none", head="masked-lm", attention="eager")
INFERENCE = Workload(mode="inference", optimizer="none", attention="eager")
FINE_TUNING = Workload(attention="eager")
FULL = Workload(dtype="bf16", weights="bf16", head="causal-lm", gradient_checkpointing=True)
LORA = FULL.but(lora_rank=16, lora_modules=("q_proj", "k_proj", "v_proj", "o_proj"))
METHODS = {"full": FULL, "lora": LORA, "qlora": LORA.but(weights="nf4")}
PROMPT, NEW_TOKENS = 256, 512

Row = dict[str, str]


@cache
def predictor(model: str, workload: Workload) -> Predictor:
    return Predictor(CONFIGS[model], workload)


@dataclass(frozen=True)
class Step:
    source: str
    model: str
    workload: Workload
    gpu: GpuSpec
    rows: int
    length: int
    seconds: float  # as published
    cells: Row

    @property
    def recording(self) -> Recording:
        return predictor(self.model, self.workload).recordings(self.gpu).at(self.rows, self.length)

    def predicted(self, known: list[CalibratedShare]) -> Range:
        own = predictor(self.model, self.workload)
        own.known = known
        return own.seconds(self.gpu, self.recording)


def read(folder: Path, name: str) -> list[Row]:
    with (folder / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _step(source: str, model: str, workload: Workload, gpu: str, row: Row, seconds: float) -> Step:
    shape = int(row["batch_size"]), int(row.get("seq_len", PROMPT))
    return Step(source, model, workload, find_gpu(gpu), *shape, seconds, row)


def neusight(folder: Path, mode: str) -> list[Step]:
    source, workload = "NeuSight's BERT-large inference", INFERENCE if mode == "inf" else BARE
    return [
        _step(source, "bert-large", workload, row["gpu"], row, float(row["e2e_ms"]) / 1e3)
        for row in read(folder, "bert_large_latency")
        if row["mode"] == mode
    ]


def page(folder: Path, name: str, attention: str) -> list[Step]:
    (model, gpu), workload = PAGES[name], BARE.but(dtype="fp16", attention=attention)
    source = f"Transformers' page on {model}"
    return [
        _step(source, model, workload, gpu, row, float(row[f"{attention}_s"]))
        for row in read(folder, name)
    ]


def guide(folder: Path, dtype: str) -> list[Step]:
    source, workload = "NVIDIA's BERT-base inference", INFERENCE.but(dtype=dtype)
    return [
        _step(source, "bert", workload, GUIDE_GPUS[r["gpu"]], r, float(r["torchscript_ms"]) / 1e3)
        for r in read(folder, "fastertransformer_bert")
        if r["precision"] == dtype
    ]


def mistral(folder: Path) -> list[Step]:
    steps, source = [], "Mistral-7B training"
    for row in read(folder, "mistral_7b_training_a100"):
        seconds = int(row["batch_size"]) * int(row["seq_len"]) / float(row["tokens_per_s"])
        steps.append(_step(source, "mistral", METHODS[row["method"]], "A100 80GB", row, seconds))
    return steps


def llama(folder: Path, generating: bool = False) -> list[Step]:
    """That Transformers release computed every position's logits, as a plain forward pass does."""
    steps = []
    for row in read(folder, "llama_7b_generation_a100"):
        workload = INFERENCE.but(
            dtype="fp16",
            head="causal-lm",
            attention="sdpa" if row["attention"] == "flash" else "eager",
            new_tokens=NEW_TOKENS if generating else None,
        )
        seconds = float(row["prefill_s"]) + generating * float(row["decode_s"])
        steps.append(_step("Llama-7B prefill", "llama", workload, "A100 80GB", row, seconds))
    return steps


def lambda_labs(folder: Path) -> list[Step]:
    """One for each GPU that the catalogue has. Only their ratios mean anything."""
    steps, workload = {}, FINE_TUNING.but(dtype="fp16")
    for row in read(folder, "lambda_bert_squad"):
        gpu = LAMBDA_GPUS.get(row["system"])
        if gpu and (row["model"], row["precision"]) == ("bert_base", "FP16"):
            seconds = int(row["batch_size"]) / float(row["sequences_per_s"])
            steps[gpu] = _step("Lambda", "bert", workload, gpu, row, seconds)
    return [steps[gpu] for gpu in LAMBDA_GPUS.values()]

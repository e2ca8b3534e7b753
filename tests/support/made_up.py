"""A run made of records whose answers are known."""

from collections import Counter
from pathlib import Path
from unittest.mock import patch

from matplotlib.figure import Figure

from project import CACHING_ENVIRONMENT, ROOT
from tracing import save
from transformerbench.classify.evaluation import Baselines, Evaluation, Speed
from transformerbench.classify.methods.fine_tuned.records import TrainedFold, TrainingHistory
from transformerbench.experiments.inference.records import Cell, Inference
from transformerbench.experiments.profile.records import Profile
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.manifest import Entry, Manifest, ModelNote
from transformerbench.measure.records import MeasuredPeaks, PeakProbe
from transformerbench.reporting import render
from transformerbench.reporting.aggregate import aggregate, report_sections, write_tables
from transformerbench.storage.files import MANIFEST, TRACE, write_text
from transformerbench.storage.records import Machine, Record

MACHINE = Machine(
    cpu="Chip", cpu_model_number="1", architecture="x", logical_cores=2, memory_gib=8, gpus=[]
)
SECTIONS = report_sections(EXPERIMENTS)
PLAIN = {"engine": "padded", "dtype": "fp32", "batch_size": 8}


class Run:
    def __init__(self):
        self.entries, self.machine, self.study = [], MACHINE, {}
        self.metrics = {}
        self.named, self.name, self.node, self.torch = {}, None, MACHINE, "1"

    def on(self, name, node=MACHINE):
        """The jobs that follow are for the machine `name`, and land on `node`."""
        self.named[name], self.name, self.node = 2, name, node
        return self

    def add(self, step, result, model="a", dataset="d", device="cpu", readings=(), **settings):
        path = Path("results", "data", step, f"{len(self.entries)}.json")
        self.entries.append(
            Entry(
                step=step,
                record=path,
                dataset=dataset,
                model=model,
                device=device,
                machine=self.name if device else None,
                settings=settings,
            )
        )
        if result:
            record = Record(
                spec={"libraries": {"torch": self.torch}},
                machine=self.node,
                system="",
                gpu_driver=None,
                started="2026-01-02T03:04:05+00:00",
                seconds=1,
                telemetry=readings,
                result=result,
            )
            write_text(path, record.model_dump_json(serialize_as_any=True))
        return path

    def inference(
        self,
        model,
        tokens=100,
        yardsticks=None,
        other_cores=0.0,
        metered=(),
        **seconds,
    ):
        yardsticks = yardsticks or [1] * len(next(iter(seconds.values())))
        candidates = [
            Cell(
                **PLAIN | {"engine": engine},
                pass_seconds=samples,
                calibration_seconds=[
                    [y] * len(s) for y, s in zip(yardsticks, samples, strict=True)
                ],
                positions=tokens * (4 if engine == "padded" else 1),
                file_positions=tokens * 120,
                relative_error=1e-7,
                load_seconds=1,
                first_call_seconds=1,
                metered=metered,
                metered_passes=3 if metered else 0,
            )
            for engine, samples in seconds.items()
        ]
        result = Inference(
            rows=10,
            tokens=tokens,
            file_rows=1000,
            candidates=candidates,
            yardstick_seconds=yardsticks,
            other_cores=[None, other_cores],
            other_gpu_processes=None,
        )
        self.add("inference", result, model)

    def fold(self, number, truth, predicted, model="a", course=(), folds=2, **fields):
        common = {"classes": ["x", "y", "z"], "labelled_rows": 50, "train_rows": 5, "loss": 1}
        history = TrainingHistory(**{"train_seconds": 2, "step_losses": [1]} | dict(course))
        scored = {
            "held_out": range(len(truth)),
            "truth": truth,
            "clusters": range(1000 * number, 1000 * number + len(truth)),
        }
        fold = TrainedFold(
            **common | fields,
            **scored,
            predicted=predicted,
            course=history,
            train_seconds=history.train_seconds,
            train_tokens=60,
        )
        settings = {"learning_rate": 5e-5, "epochs": 1, "fold": number, "folds": folds}
        self.add("finetune", fold, model, **PLAIN, **settings)

    def floors(self, folds, classes=("x", "y"), texts=(), **fields):
        """TF-IDF's evaluation, beside the constant answer on the same rows."""
        (commonest, _), *_ = Counter(label for fold in folds for label in fold.truth).most_common()
        constant = [f.model_copy(update={"predicted": [commonest] * len(f.truth)}) for f in folds]
        named = {
            "method": "tfidf",
            "model": "TF-IDF",
            "training": "a linear SVM",
            "labelled_rows": 50,
        }
        speed = Speed(rows_per_s=1000, latency_ms=1, peak_mib=100)
        own = Evaluation(
            **named | {"speed": speed, "peak_mib": 100} | fields, classes=classes, folds=folds
        )
        self.add(
            "floors",
            Baselines(evaluation=own, constant=constant, texts=dict(texts)),
            None,
            device=None,
        )

    def profile(self, device, events, model="a", **seconds):
        seconds = {"load_seconds": 1, "traced_seconds": 0.02, "plain_seconds": [0.02]} | seconds
        result = Profile(rows=1, tokens=3, positions=4, other_cores=1, **seconds)
        path = self.add("profile", result, model, device=device, mode="inference", **PLAIN)
        save(events, path.with_suffix(TRACE))

    def ceilings(self, device, flops=4.05e12):
        amounts = {"memory": 16e10, "launch": 2e5, "copy": 1e10}
        probes = [PeakProbe(quantity="matrix", dtype="fp32", amount=flops, seconds=[1])]
        probes += [PeakProbe(quantity="matrix", dtype="bf16", status="skipped", reason="emulated")]
        probes += [PeakProbe(quantity=q, amount=n, seconds=[1]) for q, n in amounts.items()]
        self.add("ceilings", MeasuredPeaks(probes=probes), None, None, device)

    def finish(self, whole_gpu_peaks=True, **fields):
        names = dict.fromkeys(entry.model for entry in self.entries if entry.model)
        notes = [
            ModelNote(name=name, source=name, revision="r", random_weights=False) for name in names
        ]
        manifest = Manifest(
            study=self.study,
            machine=self.machine,
            threads=2,
            named=self.named,
            models=notes,
            metrics=self.metrics,
            whole_gpu_peaks=whole_gpu_peaks,
            entries=self.entries,
            **{"synthetic_datasets": []} | fields,
        )
        write_text(MANIFEST, manifest.model_dump_json())
        self.aggregated = aggregate(SECTIONS, manifest)
        write_tables(self.aggregated)
        self.findings = " ".join(s.text for s in self.aggregated.summary.findings)
        self.warnings = " ".join(s.text for s in self.aggregated.summary.warnings)
        # Every run must get through the templates and the figures' code. Only drawing is put off.
        with patch.object(Figure, "savefig"):
            self._render()
        self._html = None
        return {name: table.records() for name, table in self.aggregated.tables.items()}

    @property
    def html(self):
        """The report of the last `finish`, with its figures drawn."""
        self._html = self._html or self._render()
        return self._html

    @property
    def all_findings(self):
        """With those that the report leaves out because the answer says the same."""
        with patch("transformerbench.reporting.aggregate._answered", return_value=False):
            findings = aggregate(SECTIONS, self.aggregated.manifest).summary.findings
        return " ".join(statement.text for statement in findings)

    def _render(self):
        with patch.object(render, "Environment", CACHING_ENVIRONMENT):
            return render.render_html(SECTIONS, self.aggregated, ROOT / "report")

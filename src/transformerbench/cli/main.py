"""The command line: every command's options, and handing over to the one that is named."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from transformerbench.cli.signals import stopping_on
from transformerbench.errors import UserError, printable
from transformerbench.storage.files import PACKAGE, WORKFLOW
from transformerbench.study.sizing import USUAL_MINUTES

REPEATED_OPTIONS = ("text", "label", "unlabelled")
READING_OPTIONS = {
    "text": ("C", "the text's column, by name or by position from 1; repeat it for several"),
    "label": ("C", "the column of labels; repeat it for several columns of 0 and 1"),
    "unlabelled": ("VALUE", 'a label that means "no label", such as -1; repeat it for several'),
    "text_pair": ("C", "the column of each pair's second text"),
    "label_kind": ("KIND", "class (one a row), multi (several labels a row) or number"),
    "group": ("C", "the column whose rows stay in one fold"),
    "header": ("ROW", "the header's row number, or true to take the first row"),
    "encoding": ("NAME", "the text encoding, such as cp1251"),
    "separator": ("CHARACTER", "one character, tab or none"),
    "quote": ("CHARACTER", "the quote character: \", ' or none"),
    "sheet": ("NAME", "a workbook's sheet, or the key of a JSON document's list"),
    "file": ("NAME", "a file within an archive"),
    "sha256": ("DIGEST", "the SHA-256 digest that the file must have"),
}
STUDY_OPTIONS = {
    "validation": ("FILE", "a labelled sample of real traffic, on which the threshold is set"),
    "none_label": ("VALUE", 'the label that means "none of these classes"'),
    "features": ("C", "another column to learn from; repeat it for several, or give auto or none"),
    "time": ("C", "the column of dates; models are then scored on later rows"),
}
JSON_HELP = "print one JSON object"
CODE_HELP = "run the Python code that the model brings"
TABLE_HELP = "a table, or its address"

# Snakemake's options that ask for its own output.
ANSWERED_IN_THE_LOG = ("--list", "--lint", "--logger", "--report", "--show-failed-logs", "--print")


class _Parser(argparse.ArgumentParser):
    def value(self, name: str, shown_as: str, help: str | None, **more: Any) -> None:
        self.add_argument(name, metavar=shown_as, help=help, **more)

    def flag(self, name: str, help: str) -> None:
        self.add_argument(name, action="store_true", help=help)

    def choice(self, name: str, choices: list[str], help: str, default: str | None = None) -> None:
        self.add_argument(name, type=str.lower, choices=choices, default=default, help=help)

    def reading_options(self) -> None:
        for key, (shown_as, help) in READING_OPTIONS.items():
            action = "append" if key in REPEATED_OPTIONS else "store"
            self.value(f"--{key.replace('_', '-')}", shown_as, help, action=action)
        none = "the file has no header"
        self.add_argument(
            "--no-header", dest="header", action="store_const", const=False, help=none
        )
        self.value(
            "--skip-rows", "2,9", "rows to leave out", type=re.compile(r"[^\s,\[\]]+").findall
        )


def command_line() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="transformerbench",
        description="Measure transformer models on your own text data, and get a report.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=metadata.version(PACKAGE.name))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, description: str) -> _Parser:
        return commands.add_parser(name, help=summary, description=description, allow_abbrev=False)

    init = command(
        "init",
        "write a commented config.yaml here",
        "Write a commented config.yaml here: for FILE, with the text and label columns proposed, "
        "or without one for the bundled samples.",
    )
    init.flag("--slurm", "also write profiles/slurm/, for a cluster")
    init.value("path", "FILE", TABLE_HELP, nargs="?")
    init.value(
        "--minutes",
        "N",
        f"the time that the run may take here (default: {USUAL_MINUTES})",
        type=_minutes,
    )

    inspect = command("inspect", "show how a file is read", "Show how a file is read.")
    inspect.flag("--json", JSON_HELP)
    inspect.value("path", "FILE", TABLE_HELP)
    for each in (init, inspect):
        each.reading_options()
        each.value("--test", "FILE", "a table with the same columns, to score the saved model on")
        for key, (shown_as, help) in STUDY_OPTIONS.items():
            action = "append" if key == "features" else "store"
            each.value(f"--{key.replace('_', '-')}", shown_as, help, action=action)

    predict = command(
        "predict",
        "label a table's rows with a saved classifier, or embed them",
        "Add `predicted`, and for classes `confidence` and `unsure`, to every row of FILE or, with "
        "an embedding model, write each row's vector. By default it reads the columns that the "
        "model was trained on.",
    )
    predict.flag("--trust-remote-code", CODE_HELP)
    predict.value("model", "MODEL", "a folder under results/models/, another folder, or a hub id")
    predict.value("path", "FILE", TABLE_HELP)
    formats = "a .csv, .tsv, .xlsx, .jsonl or .parquet file or, for vectors, also .npy"
    predict.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help=formats)
    predict.flag("--probabilities", "also add a column with each label's probability")

    evaluate = command(
        "evaluate",
        "score saved models on the same labelled rows",
        "Score saved models on the labelled rows of FILE, say whether one is shown to be better, "
        "and name the classes that changed most.",
    )
    evaluate.flag("--json", JSON_HELP)
    evaluate.flag("--trust-remote-code", CODE_HELP)
    evaluate.value("path", "FILE", TABLE_HELP)
    evaluate.value("models", "MODEL", "a folder under results/models/; the older first", nargs="+")
    evaluate.value("--none-label", *STUDY_OPTIONS["none_label"])
    for each in (predict, evaluate):
        each.reading_options()
        each.value("--engine", "ENGINE", "as the report recommends, such as native", default="auto")
        each.value("--dtype", "DTYPE", "as the report recommends, such as int8", default="fp32")
        devices = "cpu, cuda, cuda:N or mps (default: cuda if there is one)"
        each.value("--device", "DEVICE", devices, type=_device)
        each.value("--threads", "N", "on the CPU (default: torch's choice)", type=_up_to(4096))

    trace = command(
        "trace",
        "show where a PyTorch profiler trace's time goes",
        "Show where a PyTorch profiler trace's time goes, and what would help. Given two traces, "
        "compare the second with the first.",
    )
    trace.flag(
        "--here",
        "for a trace from this machine: measure the hardware's peaks, and compare with them",
    )
    trace.flag("--json", JSON_HELP)
    trace.value("path", "FILE", "a trace, as .json or .json.gz")
    trace.value("other", "OTHER", "a trace to compare with it", nargs="?")

    fit = command(
        "fit",
        "predict on which GPUs a setting fits, and how long a step takes",
        "Predict on which GPUs a model's step fits, and how long it takes. It needs neither a GPU "
        "nor the model's weights.",
    )
    _add_fit_options(fit)

    compare = command(
        "compare",
        "compare results from different machines or dates",
        "Compare folders of results. The first is the baseline.",
    )
    compare.flag(
        "--fail-if-slower",
        "exit with 3 if something became significantly slower, or stopped working",
    )
    compare.flag("--json", JSON_HELP)
    compare.value("folders", "RESULTS", None, nargs="+", type=Path)
    compare.value(
        "--output",
        "OUTPUT",
        "the report's folder (default: comparison)",
        type=Path,
        default="comparison",
    )

    run = command(
        "run",
        "run the study here",
        "Run the study here. Other options, such as --dry-run or --config KEY=VALUE, go to "
        "Snakemake.",
    )
    run.flag("--verbose", "also show Snakemake's own output")
    run.value("--configfile", "CONFIGFILE", "the study (default: config.yaml)", type=Path)
    return parser


def _add_fit_options(fit: _Parser) -> None:
    fit.flag("--inference", "predict a forward pass without gradients")
    fit.flag("--gradient-checkpointing", "recompute each layer in the backward pass")
    fit.flag("--trust-remote-code", CODE_HELP)
    fit.flag("--json", JSON_HELP)
    fit.value("model", "MODEL", "a hub id, or a folder with a config.json")
    fit.value(
        "--gpu",
        "G",
        "such as t4 or 'A100 80GB', or your own as '{memory_gb: 24, gb_per_s: 600, "
        "fp32_tflops: 30, bf16_tflops: 120}' (default: rank the whole catalogue)",
    )
    fit.value("--batch-size", "B", "rows in a batch", type=_up_to(2**16), required=True)
    fit.value("--length", "L", "tokens in a row", type=_up_to(2**21), required=True)
    fit.choice(
        "--dtype",
        ["fp32", "tf32", "fp16", "bf16"],
        "fp16 and bf16 mean mixed precision with an optimizer, and half-precision weights "
        "without one (default: fp32, or what --weights needs)",
    )
    fit.choice("--weights", ["fp32", "bf16", "fp16", "nf4"], "their type in memory; nf4 has 4 bits")
    fit.value("--lora", "RANK", "train LoRA, and freeze the weights", type=_up_to(4096))
    fit.value(
        "--lora-modules",
        "q_proj,v_proj",
        "the linear layers that get LoRA, or all-linear (default: peft's choice)",
    )
    fit.value(
        "--new-tokens",
        "N",
        "predict generating N tokens after prompts of --length, with a key-value cache",
        type=_up_to(2**21),
    )
    fit.choice(
        "--attention", ["sdpa", "fused", "eager"], "fused means sdpa (default: sdpa)", "sdpa"
    )
    fit.choice(
        "--head",
        ["classification", "masked-lm", "causal-lm"],
        "the model's head (default: classification)",
    )
    fit.choice(
        "--optimizer",
        ["adamw", "sgd", "none"],
        "none runs only the forward and backward pass (default: adamw)",
    )


def _device(typed: str) -> str | None:
    """Whether the machine has it is for torch to say, which takes seconds to load."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", device := typed.lower()):
        raise argparse.ArgumentTypeError(f"{typed!r} is not auto, cpu, cuda, cuda:N or mps")
    return None if device == "auto" else device


def _minutes(typed: str) -> float:
    if not (re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", typed) and float(typed) >= 1):
        raise argparse.ArgumentTypeError(f"{typed!r} is not a number of minutes from 1")
    return float(typed)


def _up_to(most: int) -> Callable[[str], int]:
    def count(typed: str) -> int:
        if not (typed.isdecimal() and 0 < int(typed) <= most):
            raise argparse.ArgumentTypeError(f"{typed!r} is not a whole number from 1 to {most:,}")
        return int(typed)

    return count


@stopping_on(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line()
    given, others = parser.parse_known_args(arguments)
    if others and given.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a user's script
    keys = {  # the dataset's entry that the arguments spell out
        key: value
        for key in ("path", *READING_OPTIONS, "skip_rows", *STUDY_OPTIONS, "test")
        if (value := getattr(given, key, None)) is not None
    }
    try:
        if given.command == "init":
            # Each command imports what it needs, which keeps `--help` quick.
            from transformerbench.cli.init import init

            init(keys, given.minutes, given.slurm)
        elif given.command == "inspect":
            from transformerbench.cli.inspect import inspect_file

            inspect_file(keys, given.json)
        elif given.command == "predict":
            from transformerbench.cli.predict import predict

            how = given.trust_remote_code, given.engine, given.dtype, given.device, given.threads
            predict(given.model, keys, given.output, *how, given.probabilities)
        elif given.command == "evaluate":
            from transformerbench.cli.evaluate import evaluate

            way = {key: getattr(given, key) for key in ("engine", "dtype", "device", "threads")}
            evaluate(keys, given.models, way, given.trust_remote_code, given.json)
        elif given.command == "trace":
            from transformerbench.cli.trace import show_traces

            paths = [given.path] if given.other is None else [given.path, given.other]
            show_traces(paths, given.here, given.json)
        elif given.command == "fit":
            from transformerbench.cli.fit import show_fit

            show_fit(given)
        elif given.command == "compare":
            from transformerbench.cli.compare import compare

            compare(given.folders, given.output, given.json, given.fail_if_slower)
        else:
            _run(given.configfile, others, given.verbose)
        sys.stdout.flush()  # here, so that a full disk gets a message too
    except BrokenPipeError:  # as under `| head`
        _discard_output()
    except (UserError, OSError) as error:
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        has_options = given.command in ("init", "inspect") and "`unlabelled:" in str(error)
        sys.exit(printable(str(error)) + " Here that is --unlabelled=VALUE." * has_options)


def _discard_output() -> None:
    """Or Python would try to write what is left once more as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(study: Path | None, options: list[str], verbose: bool) -> None:
    if options and options[0].endswith((".yaml", ".yml")) and not options[0].startswith("-"):
        raise UserError(f"To run that study, use: transformerbench run --configfile {options[0]}")
    if study:
        from transformerbench.study.loading import read_yaml

        read_yaml(study)  # Snakemake would read it first, and not say where it is wrong
        options = [*options, "--configfile", str(study)]
    # -P keeps the user's folders, such as datasets/, from being imported.
    snakemake = [sys.executable, "-P", "-m", f"{PACKAGE.name}.cli.interruptible"]
    if verbose or any(option.startswith(ANSWERED_IN_THE_LOG) for option in options):
        snakemake += ["snakemake"]
    else:
        snakemake += [f"snakemake_logger_plugin_{PACKAGE.name}", "--logger", PACKAGE.name]
    snakemake += ["--quiet", "reason"]  # its log then has the counts that the profile leaves out
    os.execv(sys.executable, [*snakemake, "--snakefile", str(WORKFLOW / "Snakefile"), *options])

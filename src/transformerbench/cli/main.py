"""The command line."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from transformerbench.cli.terminal import (
    add_fit_options,
    add_reading_options,
    given_keys,
    refuse_without_file,
)
from transformerbench.errors import UserError, printable
from transformerbench.pipeline.files import PACKAGE, WORKFLOW


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transformerbench",
        description="Measure transformer models on your own text data, and get a report.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=metadata.version(PACKAGE.name))
    commands = parser.add_subparsers(dest="command", required=True)
    starter = commands.add_parser(
        "init",
        help="write a commented config.yaml here",
        description="Write a commented config.yaml here: for FILE, with the text and label "
        "columns proposed, or without one for the bundled samples.",
    )
    starter.add_argument("path", nargs="?", metavar="FILE", help="a table, or its address")
    add_reading_options(starter)
    starter.add_argument(
        "--slurm", action="store_true", help="also write profiles/slurm/, for a cluster"
    )
    inspector = commands.add_parser(
        "inspect", help="show how a file is read", description="Show how a file is read."
    )
    inspector.add_argument("path", metavar="FILE", help="a table, or its address")
    add_reading_options(inspector)
    inspector.add_argument("--json", action="store_true", help="print one JSON object")
    tracer = commands.add_parser(
        "trace",
        help="say where a PyTorch profiler trace's time goes",
        description="Say where a PyTorch profiler trace's time goes, and what would help. Given "
        "two, set the second beside the first.",
    )
    tracer.add_argument("path", metavar="FILE", help="a trace, as .json or .json.gz")
    tracer.add_argument("other", nargs="?", metavar="OTHER", help="a trace to compare with it")
    tracer.add_argument(
        "--here",
        action="store_true",
        help="it was recorded on this machine: measure its ceilings and hold the trace to them",
    )
    tracer.add_argument("--json", action="store_true", help="print one JSON object")
    add_fit_options(
        commands.add_parser(
            "fit",
            help="predict whether a setting fits on a GPU, and how long a step takes",
            description="Predict whether a model's step fits on a GPU, and how long it takes. It "
            "needs neither that GPU nor the model's weights.",
            allow_abbrev=False,
        )
    )
    comparer = commands.add_parser(
        "compare",
        help="set results of other machines or dates side by side",
        description="Set folders of results side by side. The first is the baseline.",
    )
    comparer.add_argument("folders", nargs="+", type=Path, metavar="RESULTS")
    comparer.add_argument(
        "--output",
        type=Path,
        default="comparison",
        help="the report's folder (default: comparison)",
    )
    comparer.add_argument(
        "--fail-if-slower",
        action="store_true",
        help="exit with 3 if something became significantly slower, or stopped working",
    )
    comparer.add_argument("--json", action="store_true", help="print one JSON object")
    launcher = commands.add_parser(
        "run",
        help="run the study here",
        description="Run the study here. Other options, such as --dry-run or --config KEY=VALUE, "
        "go to Snakemake.",
        allow_abbrev=False,
    )
    launcher.add_argument("--configfile", type=Path, help="the study (default: config.yaml)")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line()
    given, others = parser.parse_known_args(arguments)
    if others and given.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a user's script
    try:
        if given.command == "init":
            init(given_keys(given), given.slurm)
        elif given.command == "inspect":
            # Each command imports what it needs, which keeps `--help` quick.
            from transformerbench.cli.inspect import inspect_file

            inspect_file(given_keys(given), given.json)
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
            run(given.configfile, others)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        sys.exit(printable(str(error)))


def init(keys: dict[str, Any], slurm: bool) -> None:
    from transformerbench.cli.init import start_on_cluster, start_on_file, start_on_samples
    from transformerbench.study.loading import DEFAULT_STUDY

    refuse_without_file(keys)
    if keys:
        start_on_file(keys, slurm)
    elif not (slurm and DEFAULT_STUDY.exists()):
        start_on_samples(WORKFLOW, slurm)
    if slurm:
        start_on_cluster(WORKFLOW)


def run(study: Path | None, options: list[str]) -> None:
    if options and options[0].endswith((".yaml", ".yml")) and not options[0].startswith("-"):
        raise UserError(f"To run that study, use: transformerbench run --configfile {options[0]}")
    if study:
        from transformerbench.study.loading import read_yaml

        read_yaml(study)  # Snakemake would read it first, and not say where it is wrong
        options = [*options, "--configfile", str(study)]
    # -P keeps the user's folders, such as datasets/, from being imported.
    snakemake = [
        sys.executable,
        "-P",
        "-m",
        "snakemake",
        "--snakefile",
        str(WORKFLOW / "Snakefile"),
    ]
    os.execv(sys.executable, [*snakemake, *options])

"""The command line."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from transformerbench.errors import UserError

PACKAGE = Path(__file__).parents[1]
# A wheel carries the workflow inside the package; a checkout keeps it at its top.
WORKFLOW = PACKAGE / "workflow" if (PACKAGE / "workflow").is_dir() else PACKAGE.parents[1]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="transformerbench",
        description="Measure transformer models on your own text data, and get a report.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=metadata.version(PACKAGE.name))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("init", help="write a commented config.yaml and its sample data here")
    launcher = commands.add_parser(
        "run",
        help="run the study here",
        description="Run the study here. Other options, such as --dry-run or --config KEY=VALUE, "
        "go to Snakemake.",
        allow_abbrev=False,
    )
    launcher.add_argument("--configfile", type=Path, help="the study (default: config.yaml)")
    given, others = parser.parse_known_args(arguments)
    if others and given.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        if given.command == "init":
            init()
        else:
            run(given.configfile, others)
    except (UserError, OSError) as error:
        sys.exit(str(error))


def init() -> None:
    study = Path("config.yaml")
    if study.exists():
        raise UserError(f"{study} exists already. Edit it, or move it away and run `init` again.")
    for folder in map(Path, ("datasets", "studies")):
        folder.mkdir(exist_ok=True)
        for shipped in (WORKFLOW / folder).iterdir():
            if not (folder / shipped.name).exists():
                shutil.copyfile(shipped, folder / shipped.name)
    shutil.copyfile(WORKFLOW / study, study)
    print(
        f"Wrote {study}, its samples in datasets/, and more in studies/. Next: transformerbench run"
    )


def run(study: Path | None, options: list[str]) -> None:
    if options and options[0].endswith((".yaml", ".yml")) and not options[0].startswith("-"):
        raise UserError(f"To run that study, use: transformerbench run --configfile {options[0]}")
    if study:
        from transformerbench.study.loading import read_yaml  # too slow for `--help`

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

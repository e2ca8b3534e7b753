"""Running jobs in the conda environment of envs/, under `--sdm conda`."""

import re
from pathlib import Path

import yaml

from transformerbench.pipeline.files import PACKAGE, write_text

ENVIRONMENT = Path("envs", "environment.yaml")
REQUIREMENTS = Path("envs", "requirements.txt")
FOLDER = Path(".snakemake", "transformerbench")


def pinned_versions(root: Path) -> dict[str, str]:
    """What the environment holds, whatever the submitting Python has."""
    text = "".join((root / name).read_text("utf-8") for name in (ENVIRONMENT, REQUIREMENTS))
    pins = re.findall(r"^(?:  - )?([\w.-]+)==?([\w.]+)", text, re.MULTILINE)
    return {re.sub("[_.]", "-", name).lower(): version for name, version in pins}


def prepare(root: Path) -> Path:
    """Snakemake copies an environment's file away from its requirements, so this one holds them.

    The link beside it lends the jobs this package, and none of the libraries around it.
    """
    environment = yaml.safe_load((root / ENVIRONMENT).read_bytes())
    lines = (root / REQUIREMENTS).read_text("utf-8").splitlines()
    environment["dependencies"][-1]["pip"] = [line for line in lines if line[:1].isalpha()]
    write_text(prepared_environment(), yaml.safe_dump(environment))
    if (link := FOLDER / PACKAGE.name).resolve() != PACKAGE:
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE)
    return prepared_environment()


def prepared_environment() -> Path:
    return (FOLDER / ENVIRONMENT.name).resolve()

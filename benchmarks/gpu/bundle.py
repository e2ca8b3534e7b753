"""Build the one file that runs the GPU checks on a machine without a network.

It is a Python zip application. It holds this checkout as it is now, with any uncommitted changes,
and the wheels that envs/gpu-bundle.txt lists.
"""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from transformerbench.storage.files import replacing

ROOT = Path(__file__).resolve().parents[2]
MOST_MIB = 60


def download_wheels(folder: Path, python: str, architecture: str) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    options = ["--no-deps", "--dest", folder, "--python-version", python]
    for libc in ("manylinux_2_28", "manylinux2014"):
        options += ["--platform", f"{libc}_{architecture}"]
    for pins in sorted(ROOT.glob("envs/requirements*.txt")):
        options += ["--constraint", pins]
    subprocess.run([*pip, "download", *options, "-r", ROOT / "envs/gpu-bundle.txt"], check=True)
    # One of Snakemake's dependencies is pure Python, but is published only as source.
    for source in list(folder.glob("*.tar.gz")):
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)


def checkout_files() -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "dist" / "gpu-bundle.pyz")
    parser.add_argument("--python", default="3.12", help="the GPU machine's (default: 3.12)")
    parser.add_argument("--architecture", default="x86_64", choices=["x86_64", "aarch64"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as wheels:
        download_wheels(Path(wheels), given.python, given.architecture)
        with (
            replacing(given.output) as scratch,
            zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle,
        ):
            bundle.write(Path(__file__).with_name("unpack.py"), "__main__.py")
            bundle.writestr("built-for", f"{given.python} {given.architecture}")
            for wheel in sorted(Path(wheels).glob("*.whl")):
                bundle.write(wheel, f"wheels/{wheel.name}")
            for name in checkout_files():
                bundle.write(ROOT / name, f"checkout/{name}")
    mib = given.output.stat().st_size / 2**20
    print(f"{given.output}: {mib:.1f} MiB, for Python {given.python} on {given.architecture}")
    if mib >= MOST_MIB:
        sys.exit(f"That is over {MOST_MIB} MiB. Look for large files that git does not ignore.")


if __name__ == "__main__":
    main()

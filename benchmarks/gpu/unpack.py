"""The GPU bundle's entry point: unpack it into a temporary folder, and run stages.py there.

It installs nothing, and uses only the standard library.
"""

import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

# The packages that the machine must have, by the names under which they are imported.
EXPECTED = {"sklearn": "scikit-learn", "pynvml": "nvidia-ml-py"}
EXPECTED |= {name: name for name in ("torch", "transformers", "accelerate", "pandas", "scipy")}
EXPECTED |= {name: name for name in ("matplotlib", "pyarrow", "jinja2", "psutil")}


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="gpu-bundle-") as name:
        folder = Path(name)
        shutil.unpack_archive(Path(__file__).parent, folder, "zip")
        python, architecture = (folder / "built-for").read_text("utf-8").split()
        here = f"{sys.version_info.major}.{sys.version_info.minor}", platform.machine()
        if here != (python, architecture):
            sys.exit(
                f"This bundle is for Python {python} on {architecture}, but this is Python "
                f"{here[0]} on {here[1]}. Build another with: python benchmarks/gpu/bundle.py "
                f"--python {here[0]} --architecture {here[1]} "
                f"--output dist/gpu-bundle-{here[0]}.pyz"
            )
        if missing := [package for module, package in EXPECTED.items() if not find_spec(module)]:
            print(
                f"Warning: {sys.executable} lacks {', '.join(missing)}, which the bundle does not "
                "bring. The checks that need them will fail. Is this the right Python?",
                file=sys.stderr,
            )
        for wheel in folder.glob("wheels/*.whl"):
            shutil.unpack_archive(wheel, folder / "site", "zip")
        paths = [folder / "checkout" / "src", folder / "site", os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            # Where the installation is read-only, every process would compile its imports again.
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        script = folder / "checkout" / "benchmarks" / "gpu" / "stages.py"
        with subprocess.Popen([sys.executable, script, *sys.argv[1:]], env=environment) as stages:
            # Pass these on and keep waiting, so that it saves its output while its files exist.
            for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(ending, lambda number, _: stages.send_signal(number))
            return stages.wait()


if __name__ == "__main__":
    sys.exit(main())

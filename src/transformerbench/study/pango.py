"""Whether WeasyPrint can write a PDF here, and how to get the Pango library if not."""

import shutil
import subprocess
import sys

from transformerbench.study.packages import run_if_allowed, system_command

PACKAGES = {
    "apt-get": "libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0",
    **dict.fromkeys(["dnf", "zypper", "pacman"], "pango"),
}


def can_write_pdf() -> bool:
    """WeasyPrint loads Pango when it is imported, so importing it is the exact test."""
    command = [sys.executable, "-P", "-c", "import weasyprint"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def install_if_allowed() -> None:
    if can_write_pdf():
        return
    if command := system_command(PACKAGES):
        run_if_allowed(command)
    elif shutil.which("brew"):
        subprocess.run(["brew", "install", "pango"], check=False)


def missing_pango() -> str:
    lines = [
        "The PDF needs the Pango library, which is missing. The tables and the HTML report "
        "do not. Install it and run again; nothing will be measured twice."
    ]
    if sys.platform == "darwin":
        lines.append("  brew install pango")
        lines.append('  export DYLD_FALLBACK_LIBRARY_PATH="$(brew --prefix)/lib"')
        return "\n".join(lines)
    if command := system_command(PACKAGES):
        lines.append(f"  As root:       {command}")
    lines.append(
        "  Without root:  conda create -y -p ~/pango --override-channels -c conda-forge pango"
    )
    lines.append('                 export LD_LIBRARY_PATH="$HOME/pango/lib:$LD_LIBRARY_PATH"')
    return "\n".join(lines)

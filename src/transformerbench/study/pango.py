"""Whether WeasyPrint can write a PDF here, and how to get the Pango library if not."""

import os
import shutil
import subprocess
import sys

INSTALLERS = {
    "apt-get": "apt-get install -y libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0",
    "dnf": "dnf install -y pango",
    "zypper": "zypper install -y pango",
    "pacman": "pacman -S --noconfirm pango",
}


def can_write_pdf() -> bool:
    """WeasyPrint loads Pango when it is imported, so importing it is the exact test."""
    command = [sys.executable, "-P", "-c", "import weasyprint"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def system_command() -> str | None:
    return next((command for tool, command in INSTALLERS.items() if shutil.which(tool)), None)


def install_if_allowed() -> None:
    """For `make`: as root, through a sudo that asks for no password, or with Homebrew."""
    if can_write_pdf():
        return
    if command := system_command():
        if command.startswith("apt-get"):
            command = f"apt-get update; {command}"
        elevated = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        steps = [*elevated, "sh", "-c", command]
    else:
        steps = ["brew", "install", "pango"]
    if shutil.which(steps[0]):
        subprocess.run(steps, check=False)


def missing_pango() -> str:
    lines = [
        "The PDF needs the Pango library, which is missing. The tables and the HTML report "
        "do not. Install it and run again; nothing will be measured twice."
    ]
    if sys.platform == "darwin":
        lines.append("  brew install pango")
        lines.append('  export DYLD_FALLBACK_LIBRARY_PATH="$(brew --prefix)/lib"')
        return "\n".join(lines)
    if command := system_command():
        lines.append(f"  As root:       {command}")
    lines.append(
        "  Without root:  conda create -y -p ~/pango --override-channels -c conda-forge pango"
    )
    lines.append('                 export LD_LIBRARY_PATH="$HOME/pango/lib:$LD_LIBRARY_PATH"')
    return "\n".join(lines)

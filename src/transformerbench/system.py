"""The system packages that some jobs need (Pango, fonts, a C compiler), and how to get them."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping

from transformerbench.storage.files import digest

INSTALLERS = {
    "apt-get": "apt-get install -y",
    "dnf": "dnf install -y",
    "zypper": "zypper install -y",
    "pacman": "pacman -S --noconfirm",
}

PANGO_PACKAGES = {
    "apt-get": "libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0",
    **dict.fromkeys(["dnf", "zypper", "pacman"], "pango"),
}

FONT_PACKAGES = {
    "apt-get": "fontconfig fonts-noto-core fonts-wqy-microhei",
    "dnf": "google-noto-sans-cjk-fonts google-noto-sans-devanagari-fonts",
    "zypper": "noto-sans-cjk-fonts noto-sans-devanagari-fonts",
    "pacman": "noto-fonts noto-fonts-cjk",
}


def system_command(packages: Mapping[str, str]) -> str | None:
    """`packages` gives the names under each package manager."""
    return next((f"{INSTALLERS[t]} {packages[t]}" for t in INSTALLERS if shutil.which(t)), None)


def compiler_command() -> str:
    if sys.platform == "darwin":
        return 'brew install gcc; export CC="$(ls "$(brew --prefix)"/bin/gcc-[0-9]*)"'
    packages = dict.fromkeys(INSTALLERS, "gcc") | {"apt-get": "build-essential"}
    return system_command(packages) or "conda install -c conda-forge c-compiler"


def run_if_allowed(command: str) -> None:
    """As root, or through a sudo that asks for no password."""
    if command.startswith("apt-get"):
        command = f"apt-get update; {command}"
    steps = [*([] if os.geteuid() == 0 else ["sudo", "--non-interactive"]), "sh", "-c", command]
    if shutil.which(steps[0]):
        subprocess.run(steps, check=False)


def can_write_pdf() -> bool:
    """WeasyPrint loads Pango when it is imported, so importing it is the exact test."""
    command = [sys.executable, "-P", "-c", "import weasyprint"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def install_pango() -> None:
    if can_write_pdf():
        return
    if command := system_command(PANGO_PACKAGES):
        run_if_allowed(command)
    elif shutil.which("brew"):
        subprocess.run(["brew", "install", "pango"], check=False)


def missing_pango() -> str:
    start = (
        "The PDF needs the Pango library, which is missing. The tables and the HTML report "
        "do not. Install it and run again; nothing will be measured twice."
    )
    if sys.platform == "darwin":
        return f"""{start}
  brew install pango
  export DYLD_FALLBACK_LIBRARY_PATH="$(brew --prefix)/lib\""""
    if command := system_command(PANGO_PACKAGES):
        start += f"\n  As root:       {command}"
    return f"""{start}
  Without root:  conda create -y -p ~/pango --override-channels -c conda-forge pango
                 export LD_LIBRARY_PATH="$HOME/pango/lib:$LD_LIBRARY_PATH\""""


def _families(pattern: str = ":") -> list[str]:
    if not shutil.which("fc-list"):
        return []
    listed = subprocess.run(["fc-list", pattern, "family"], capture_output=True, check=False)
    return sorted(listed.stdout.decode(errors="replace").splitlines())


def installed_fonts() -> str:
    """Part of the report's key, so that a new font renders it again."""
    return digest(_families())


def install_fonts() -> None:
    covered = all(_families(f":lang={language}") for language in ("zh-cn", "hi"))
    if not covered and (command := system_command(FONT_PACKAGES)):
        run_if_allowed(command)


def missing_fonts(characters: str) -> str:
    command = system_command(FONT_PACKAGES)
    return (
        f"No installed font has {characters[:20]!r}, so the PDF shows boxes for them. The HTML "
        "report uses your browser's fonts. Put a font with them into ~/.fonts and run again; "
        "nothing will be measured twice."
    ) + (f"\n  For most scripts, as root: {command}" if command else "")

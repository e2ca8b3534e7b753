"""The fonts that the PDF needs for scripts such as Chinese and Devanagari."""

import shutil
import subprocess

from transformerbench.results.files import digest
from transformerbench.study.packages import run_if_allowed, system_command

PACKAGES = {
    "apt-get": "fontconfig fonts-noto-core fonts-wqy-microhei",
    "dnf": "google-noto-sans-cjk-fonts google-noto-sans-devanagari-fonts",
    "zypper": "noto-sans-cjk-fonts noto-sans-devanagari-fonts",
    "pacman": "noto-fonts noto-fonts-cjk",
}


def _families(pattern: str = ":") -> list[str]:
    if not shutil.which("fc-list"):
        return []
    listed = subprocess.run(["fc-list", pattern, "family"], capture_output=True, check=False)
    return sorted(listed.stdout.decode(errors="replace").splitlines())


def installed_fonts() -> str:
    """Part of the report's key, so that a new font renders it again."""
    return digest(_families())


def install_if_allowed() -> None:
    covered = all(_families(f":lang={language}") for language in ("zh-cn", "hi"))
    if not covered and (command := system_command(PACKAGES)):
        run_if_allowed(command)


def missing_fonts(characters: str) -> str:
    command = system_command(PACKAGES)
    return (
        f"No installed font has {characters[:20]!r}, so the PDF shows boxes for them. The HTML "
        "report uses your browser's fonts. Put a font with them into ~/.fonts and run again; "
        "nothing will be measured twice."
    ) + (f"\n  For most scripts, as root: {command}" if command else "")

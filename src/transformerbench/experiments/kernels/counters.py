"""The top-down split of the processor's issue slots, from its counters as perf reads them."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable

GROUPS = ("TopdownL1", "PipelineL1")  # Intel's and Arm's, and AMD's
NAMES = {
    "frontend_bound": "front_end",
    "backend_bound": "back_end",
    "bad_speculation": "speculation",
    "retiring": "retiring",
}
METRIC = re.compile(rf",(-?[\d.]+),(%?)\s*(?:tma_)?({'|'.join(NAMES)})\b", re.IGNORECASE)
WINDOW_SECONDS = 1


class NoCountersError(Exception):
    """The counters cannot be read. The message is the reason."""


def top_down(work: Callable[[], object]) -> dict[str, float]:
    """Of all this process's threads, while `work` is repeated."""
    if not shutil.which("perf"):
        raise NoCountersError("perf is not installed")
    for group in GROUPS:
        command = ["perf", "stat", "-x,", "-M", group, "-p", str(os.getpid())]
        with subprocess.Popen(
            [*command, "--", "sleep", str(WINDOW_SECONDS)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"LC_ALL": "C"},
        ) as perf:
            while perf.poll() is None:
                work()
            output = perf.communicate()[1]
        if "perf_event_paranoid" in output:
            raise NoCountersError("the setting kernel.perf_event_paranoid keeps perf from them")
        found = [
            (NAMES[n.lower()], float(v) / (100 if pc else 1)) for v, pc, n in METRIC.findall(output)
        ]
        # A processor with two kinds of cores gives two sets, and neither is of the whole.
        if len(found) == len(dict(found)) == len(NAMES) and 0 < sum(dict(found).values()) < 1.05:
            return dict(found)
    raise NoCountersError(
        "perf finds none that it knows on this processor, as in most virtual machines"
    )

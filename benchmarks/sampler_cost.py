"""The CPU time that telemetry takes, as a share of wall time.

    python benchmarks/sampler_cost.py

A job runs two samplers at most: its own, and its worker's while that meters energy. This runs both
while nothing else happens in the process, so all its CPU time is theirs. Without a GPU, a second
case stands in for a slow driver. Exits with 1 if a share reaches 1%.
"""

import argparse
import sys
import time

from transformerbench.measure.gpu import SENSORS, Gpu, visible_gpu
from transformerbench.measure.telemetry import Telemetry

MOST_SHARE = 0.01
SLOW_CALL_SECONDS = 0.001


def slow_call(_: Gpu) -> None:
    until = time.thread_time() + SLOW_CALL_SECONDS
    while time.thread_time() < until:
        pass


def measure(title: str, gpu: Gpu | None, seconds: float) -> float:
    wall, own = time.perf_counter(), time.process_time()
    with Telemetry(gpu) as first, Telemetry(gpu):
        time.sleep(seconds)
    share = (time.process_time() - own) / (time.perf_counter() - wall)
    print(f"{title}: {share:.2%} of {seconds:g} s, with {len(first.readings)} readings each")
    return share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds, gpu = parser.parse_args().seconds, visible_gpu()
    shares = [measure(f"The host and {gpu.name if gpu else 'no GPU'}", gpu, seconds)]
    if gpu is None:
        SENSORS.update(dict.fromkeys(SENSORS, slow_call))
        title = f"STAND-IN for a GPU whose {len(SENSORS)} calls take 1 ms each"
        shares.append(measure(title, Gpu(None, "", ""), seconds))
    if max(shares) >= MOST_SHARE:
        sys.exit(f"The target of {MOST_SHARE:.0%} is missed.")


if __name__ == "__main__":
    main()

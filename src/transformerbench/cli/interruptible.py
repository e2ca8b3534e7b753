"""`python -m MODULE`, ending on Ctrl-C as our commands do. `run` starts Snakemake through it."""

import runpy
import signal
import sys

from transformerbench.cli.signals import stopping_on

if __name__ == "__main__":
    with stopping_on(signal.SIGINT):
        runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)

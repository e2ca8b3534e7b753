"""Snakemake's command line, without the line that it prints before any logger exists."""

import io
import sys
from contextlib import redirect_stderr

from snakemake.cli import args_to_api, parse_args
from snakemake.exceptions import print_exception


def main() -> bool:
    try:
        with redirect_stderr(said := io.StringIO()):
            parser, args = parse_args(sys.argv[1:])
    except SystemExit:  # an option is wrong
        sys.stderr.write(said.getvalue())
        raise
    return bool(args_to_api(args, parser))


try:
    sys.exit(0 if main() else 1)
except Exception as error:
    print_exception(error)
    sys.exit(1)

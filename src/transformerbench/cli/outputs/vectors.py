"""NumPy's .npy files."""

from typing import IO

import numpy as np

from transformerbench.cli.outputs.labelled import LabelledTable


def write_vectors(file: IO[bytes], labelled: LabelledTable, width: int) -> None:
    """As one array, with NaN for a row without text. NumPy's header leaves room for any count."""
    header, rows = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}, 0
    np.lib.format.write_array_header_1_0(file, header)
    for _, (vector,) in labelled.results:
        file.write(np.array(vector or [np.nan] * width, "<f4").tobytes())
        rows += 1
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, width)})

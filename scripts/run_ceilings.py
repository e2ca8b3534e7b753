"""Measure the peaks of one device."""

from transformerbench.measure.peaks import measure_peaks
from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(measure_peaks)

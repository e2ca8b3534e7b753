# On top of engines.yaml, for a rehearsal on the CPU.

device: cpu
threads: auto

inference: {dtypes: [fp32], batch_sizes: [4], max_rows: 4}

# On top of experiments.yaml, for a rehearsal on the CPU: the same jobs, on far fewer tokens.

device: cpu
threads: auto

inference: {dtypes: [fp32], batch_sizes: [4], max_rows: 4}
profile: {batch_sizes: [2], max_rows: 2, training_batch_sizes: [2]}
finetune: {dtypes: [fp32], batch_sizes: [4], max_lengths: [16], max_rows: 16}
frontier: {dtypes: [fp32], batch_sizes: [2], epoch_batch_sizes: [2], max_length: 32, cpu_budget_mib: 4000}
kernels:
  feedforward: {widths: [5, 64], saxpy_sizes: [1000]}
scaling: {batch_sizes: [2], lengths: [8], steps: 3}

# On top of study.yaml, for a rehearsal on the CPU: the same jobs, on far fewer tokens.

device: cpu
threads: auto

screen: {max_length: 16}
inference: {batch_sizes: [4], max_rows: 4, repeats: 2, requests: 2}
generation: {dtypes: [fp32], prompt_tokens: [8], new_tokens: 2}
profile: {batch_sizes: [2], max_rows: 2, training_batch_sizes: [2]}
finetune: {dtypes: [fp32], batch_sizes: [4], max_lengths: [16], max_rows: 16}
serving: {p99_ms: 1, batch_sizes: [2]}  # a limit that spares it the slow trials
frontier: {dtypes: [fp32], batch_sizes: [2], epoch_batch_sizes: [2], max_length: 32, cpu_budget_mib: 4000}
kernels:
  feedforward: {widths: [5, 64], saxpy_sizes: [1000]}
scaling: {batch_sizes: [2], lengths: [8], steps: 3}

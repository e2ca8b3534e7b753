# On top of study.yaml, for a rehearsal on the CPU: the same jobs, on far fewer tokens.

device: cpu
threads: auto

screen: {max_length: 16}
inference: {dtypes: [fp32, int8], batch_sizes: [4], max_rows: 4, requests: 2}
generation: {dtypes: [fp32], prompt_tokens: [8], new_tokens: 2}
finetune: {dtypes: [fp32], batch_sizes: [4], max_lengths: [16], max_rows: 16}
serving: {p99_ms: 1, batch_sizes: [2]}  # a limit that spares it the slow trials

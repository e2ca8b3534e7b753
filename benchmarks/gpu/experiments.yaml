# The experiments that study.yaml has no time for.

device: cuda
threads: 4

models:
  - {name: bert-random, source: ./bert, weights: random}
  - {name: gpt2-random, source: ./gpt2, weights: random}

datasets:
  - {name: reviews, path: synthetic_reviews.csv, text: text, label: label}

# The two models also meet in a head-to-head.
inference:
  engines: [padded, packed]
  dtypes: [bf16, int8]
  batch_sizes: [128]
  max_rows: 512
  repeats: 2
  requests: 0

profile:
  models: [bert-random]
  engines: [packed]

finetune:
  models: [bert-random]
  engines: [auto]
  dtypes: [fp16]
  epochs: [1]
  folds: 2
  holdout: true
  lora_ranks: [8]

frontier:
  models: [bert-random]
  dtypes: [fp16]
  batch_sizes: [16, 1024]  # the second is predicted to run out of memory even in 141 GB
  epoch_batch_sizes: [16]
  gpus: [T4, H100]
  resolution: 0.1

kernels:
  feedforward: {widths: [5, 2048], depths: [4], saxpy_sizes: [1000, 10000000], repeats: 2}

# With one GPU, only the single process runs.
scaling:
  models: [bert-random]
  processes: [1, 2]
  repeats: 1

# Every experiment on one GPU, within eight minutes. inputs.py makes the models and the table.
# Most of the time goes to starting jobs and processes, so each list is as short as it can be.

device: cuda
threads: 4

models:
  - {name: bert-random, source: ./bert, weights: random}
  - {name: gpt2-random, source: ./gpt2, weights: random}

datasets:
  - {name: reviews, path: synthetic_reviews.csv, text: text, label: label}

# This also saves the winner, whichever method that is.
screen:
  models: [bert-random]

# The two models also meet in a head-to-head.
inference:
  engines: [padded, packed]
  dtypes: [fp32, fp16, bf16, int8]
  batch_sizes: [128]
  max_rows: 512
  repeats: 2
  requests: 20

generation:
  models: [gpt2-random]
  dtypes: [fp16]
  prompt_tokens: [64]
  repeats: 2

profile:
  models: [bert-random]
  engines: [packed]

# With `inference` on the same model, this also brings the accuracy check.
finetune:
  models: [bert-random]
  engines: [packed]
  dtypes: [fp16]  # which every GPU has, and which needs loss scaling
  epochs: [1]
  folds: 2
  holdout: true
  lora_ranks: [0, 8]

# It serves the saved winner, unless it names a model.
serving:
  models: [bert-random]
  requests_per_second: 1000
  p99_ms: 100
  batch_sizes: [64]
  waits_ms: [0]
  seconds: 0.5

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

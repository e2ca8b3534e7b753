# From a table to a served classifier on one GPU, with the engines that replay CUDA graphs.
# inputs.py makes the models and the table, and experiments.yaml has the other experiments.
# Starting jobs and processes takes most of the eight minutes, so each list is as short as it can be.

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

inference:
  models: [bert-random]
  engines: [packed, native]
  dtypes: [fp32, fp16]
  batch_sizes: [512]
  max_rows: 1024
  repeats: 2
  requests: 20

generation:
  models: [gpt2-random]
  engines: [cached, static]
  dtypes: [fp16]
  prompt_tokens: [64]
  repeats: 2

# With `inference` on the same model, this also brings the accuracy check.
finetune:
  models: [bert-random]
  engines: [packed]
  dtypes: [fp16]  # which every GPU has, and which needs loss scaling
  epochs: [1]
  folds: 2
  holdout: true

# It serves the saved winner, unless it names a model.
serving:
  models: [bert-random]
  requests_per_second: 1000
  p99_ms: 100
  batch_sizes: [256]
  waits_ms: [0]
  seconds: 0.5
  gpus: [H100]

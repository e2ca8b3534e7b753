# yaml-language-server: $schema=study.schema.json
# This is the default study, which shows every experiment on a small sample. Each experiment has
# a section. Remove a section to skip it, or remove a key to use its default. Relative paths
# start from the folder that you run in.

device: auto  # or cpu, cuda or mps; list several to compare them
threads: auto  # CPU threads for each measurement; auto uses all that are available
seed: 0  # the random seed for samples, folds and new weights
price_per_hour: 0.10  # of this machine, in your currency. This is an example, so set your own.

# Give each model as a Hugging Face hub id, a folder, or {name, source, revision, weights: random}.
models:
  - {name: bert-base, source: google-bert/bert-base-uncased}
  - {name: distilbert, source: distilbert/distilbert-base-uncased}
  - {name: e5-small, source: intfloat/e5-small-v2}
  - {name: gpt2, source: openai-community/gpt2}

# This sample is synthetic, so replace it with your own files.
# `text` names one column or a list of columns. Leave it out to use the whole row.
datasets:
  - {name: reviews, path: datasets/synthetic_reviews.csv, text: text, label: label}

# A section runs on all models and datasets, unless it names some under `models` and `datasets`.
# Its other lists form a grid, and every combination of their values is measured.

# Score TF-IDF, and a linear head on each encoder as it is. The best classifier is saved.
screen:
  models: [distilbert, e5-small]  # `curated: english` adds good ones
  folds: 3

# Measure how fast each model turns texts into vectors.
inference:
  models: [bert-base, distilbert, e5-small]
  task: embeddings  # by the model's sentence-transformers recipe if it has one, or else the mean
  engines: [padded, packed, native]  # also single, sorted, compiled and onnxruntime
  dtypes: auto  # those that the hardware has; or list any of fp32, tf32, fp16, bf16 and int8
  batch_sizes: [8]
  max_rows: 8  # a sample that suits two CPU cores; leave it out to time every row
  repeats: auto  # fresh processes are added until the intervals are narrow; or give a number
  requests: 20  # single rows, for the latency; a 99th percentile needs 1,000

# Measure how soon a decoder gives its first token, and how fast it gives the next ones.
generation:
  models: [gpt2]
  prompt_tokens: [16, 64]
  new_tokens: 4  # kept small to suit two CPU cores

# Find out where the time goes, how far it is from the hardware's peak, and what would help.
profile:
  modes: [inference]  # also training
  models: [e5-small]
  engines: [packed]
  batch_sizes: [8]
  max_rows: 8

# To analyse and compare PyTorch profiler traces that you recorded yourself, list them:
# traces: [before.json.gz, after.json.gz]

# Measure whether fine-tuning makes a better classifier, and how long it takes to train.
finetune:
  models: [e5-small]
  engines: [packed]  # or padded or sorted; auto picks packed unless that is slower
  batch_sizes: [32]
  learning_rates: [1.5e-4]
  epochs: [2]

# State your requirements, and the report recommends the cheapest choice that meets them all:
# requirements: {min_accuracy: 75%, max_latency_ms: 50, max_memory_mib: 2000, max_seconds: 600}

# Find out how many machines or GPUs your traffic needs, by serving the saved classifier.
serving:
  requests_per_second: 200
  p99_ms: 100  # 99% of the requests must be answered within this time
  batch_sizes: [32]
  waits_ms: [0]
  processes: [1]
  seconds: 0.3  # of each trial, to keep this study short; the default of 4 is more exact

# Measure how much faster training gets on several processes. On cuda, each needs its own GPU.
scaling:
  models: [e5-small]
  strategies: [ddp]  # also zero, fsdp, tensor, pipeline and data_tensor
  processes: [1, 2]
  lengths: [16]
  steps: 3
  repeats: 2

# Benchmark hand-written kernels against PyTorch: GPT-2 in C, and small feed-forward networks.
kernels:
  models: [gpt2]
  gpt2: {versions: [scalar, tiled, pytorch], tokens: [8], new_tokens: 2}
  feedforward: {widths: [5, 64, 512], depths: [2], repeats: 2}

# Find the longest sequence that fits in memory at each batch size. It is measured on this
# machine, and predicted for the listed GPUs, which you do not need to have.
frontier:
  models: [e5-small]
  modes: [training]  # also inference
  batch_sizes: [16, 256]
  gpus: [T4, L4, A100 40GB, H100]  # write {name: T4, price_per_hour: 0.35} to get costs too
  epoch_batch_sizes: [16]
  resolution: 0.5  # the measured length is within 50%; 0.03 is more exact, but slower
  cpu_budget_mib: 1280  # the memory limit for measuring on a CPU; a GPU is used in full

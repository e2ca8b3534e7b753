# yaml-language-server: $schema=study.schema.json
# This is the default study, which shows the experiments on small samples. Each experiment has
# a section. Remove a section to skip it, or remove a key to use its default. Relative paths
# start from the folder that you run in.

device: auto  # or cpu, cuda or mps; list several to compare them
threads: auto  # CPU threads for each measurement; auto uses all that are available
seed: 0  # the random seed for samples, folds and new weights

# Give each model as a Hugging Face hub id, a folder, or {name, source, revision, weights: random}.
models:
  - {name: bert-base, source: google-bert/bert-base-uncased}
  - {name: roberta-base, source: FacebookAI/roberta-base}
  - {name: gpt2, source: openai-community/gpt2}
  - {name: distilbert, source: distilbert/distilbert-base-uncased}

# These samples are synthetic, so replace them with your own files.
# `text` names one column or a list of columns. Leave it out to use the whole row.
datasets:
  - {name: shows, path: datasets/synthetic_shows.csv, text: description}
  - {name: reviews, path: datasets/synthetic_reviews.csv, text: text, label: label}

# A section runs on all models and datasets, unless it names some under `models` and `datasets`.
# Its other lists form a grid, and every combination of their values is measured.

# To score a linear head on good sentence encoders, and save the best classifier, add:
# screen: {curated: english, minutes: 2}

# Measure how fast each model turns texts into vectors.
inference:
  task: embeddings  # by the model's sentence-transformers recipe if it has one, or else the mean
  engines: [padded, packed, native]  # also single, sorted, compiled and onnxruntime
  dtypes: auto  # those that the hardware has; or list any of fp32, tf32, fp16, bf16 and int8
  batch_sizes: [8]
  max_rows: 8  # a sample that suits two CPU cores; leave it out to time every row
  repeats: 3  # each repeat is a fresh process; more repeats give narrower intervals

# Measure how soon a decoder gives its first token, and how fast it gives the next ones.
generation:
  models: [gpt2]
  prompt_tokens: [16, 64]
  new_tokens: 4  # kept small to suit two CPU cores

# Find out where the time goes, how far it is from the hardware's peak, and what would help.
profile:
  modes: [inference, training]
  models: [distilbert]
  datasets: [reviews]
  engines: [packed]
  batch_sizes: [8]
  max_rows: 8
  training_batch_sizes: [8]

# To analyse and compare PyTorch profiler traces that you recorded yourself, list them:
# traces: [before.json.gz, after.json.gz]

# Measure how accurate a fine-tuned classifier gets, and how long it takes to train.
finetune:
  models: [distilbert]
  datasets: [reviews]
  engines: [packed]  # or padded or sorted; auto picks packed unless that is slower
  batch_sizes: [16]
  learning_rates: [5.0e-5]
  epochs: [3]
  folds: 3
  save: false  # set it to true to train the best classifier on all rows and save it

# State your requirements, and the report recommends the cheapest choice that meets them all:
# requirements: {min_accuracy: 75%, max_latency_ms: 50, max_memory_mib: 2000, max_seconds: 600}

# To learn how many machines or GPUs your traffic needs, state it:
# serving: {models: [distilbert], datasets: [reviews], requests_per_second: 200, p99_ms: 500}

# Measure how much faster training gets on several processes. On cuda, each needs its own GPU.
scaling:
  models: [distilbert]
  strategies: [ddp]  # also zero, fsdp, tensor, pipeline and data_tensor
  processes: [1, 2]
  lengths: [16]
  steps: 3
  repeats: 2

# Benchmark hand-written kernels against PyTorch: GPT-2 in C, and small feed-forward networks.
kernels:
  models: [gpt2]
  gpt2: {tokens: [16], new_tokens: 4, repeats: 2}
  feedforward: {widths: [5, 64, 512], depths: [2]}

# Find the longest sequence that fits in memory at each batch size. It is measured on this
# machine, and predicted for the listed GPUs, which you do not need to have.
frontier:
  models: [distilbert]
  datasets: [reviews]  # used to predict the time of an epoch
  modes: [training, inference]
  measured_modes: [training]  # measuring inference is slow on a CPU, since large batches fit
  batch_sizes: [16, 128]
  gpus: [T4, L4, A100 40GB, H100]  # write {name: T4, price_per_hour: 0.35} to get costs too
  epoch_batch_sizes: [16]
  resolution: 0.3  # the measured length is within 30%; 0.03 is more exact, but slower
  cpu_budget_mib: 2048  # the memory limit for measuring on a CPU; a GPU is used in full

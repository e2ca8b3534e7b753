# The engines that the other two studies leave out, because compiling and exporting take minutes.
# ModernBERT is here too, since it has kernels of its own.
# `onnxruntime` is skipped unless its GPU build is installed.

device: cuda
threads: 4

models:
  - {name: bert-random, source: ./bert, weights: random}
  - {name: modernbert-random, source: ./modernbert, weights: random}

datasets:
  - {name: reviews, path: synthetic_reviews.csv, text: text}

inference:
  engines: [single, sorted, packed, native, compiled, onnxruntime]
  dtypes: [fp16]
  batch_sizes: [128]
  max_rows: 512
  repeats: 3
  requests: 0  # single rows would be compiled for separately

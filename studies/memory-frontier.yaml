# This study predicts the longest sequence that fits at each batch size, and the time of one
# epoch, for BERT-base on four GPUs of different generations. The predictions need neither those
# GPUs nor the model's weights.
#
# Save posts of 20 Newsgroups (http://qwone.com/~jason/20Newsgroups/) as newsgroups_sample.csv,
# with a column `text`. Then give that file's folder:
#
#   snakemake --cores 1 --resources gpu=1 --configfile studies/memory-frontier.yaml \
#       --config data_folder=path/to/folder

data_folder: data

models:
  - {name: bert-base, source: google-bert/bert-base-uncased}

datasets:
  - {name: newsgroups, path: newsgroups_sample.csv, text: text}

frontier:
  dtypes: [fp32]
  attentions: [eager]
  batch_sizes: [8, 12, 14, 16, 20, 24, 28, 32, 40]
  gpus: [K80, P4, T4, P100]  # write {name: T4, price_per_hour: 0.35} to get costs too
  epoch_batch_sizes: [16]
  epoch_length: 128
  # Also measure with real steps on this machine. A CPU takes a few minutes for each batch size.
  measure: true

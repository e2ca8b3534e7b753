# To check your installation, run this study. It goes from the data to the report on a tiny model.
#
#   snakemake --cores 1 --resources gpu=1 --configfile studies/quick.yaml

models:
  - {name: bert-tiny, source: google/bert_uncased_L-2_H-128_A-2}

datasets:
  - {name: shows, path: datasets/synthetic_shows.csv, text: description}
  - {name: reviews, path: datasets/synthetic_reviews.csv, text: text, label: label}

screen: {}
inference: {dtypes: [fp32, int8]}
profile: {}
finetune: {learning_rates: [5.0e-4], epochs: [6], folds: 3}
frontier: {batch_sizes: [16, 256], gpus: [T4], cpu_budget_mib: 1024, resolution: 0.2}

# This study compares BERT, RoBERTa and GPT-2 on three real tables. Put these files in one folder:
#
#   onlinefoods.csv    from https://www.kaggle.com/datasets/sudarshan24byte/online-food-dataset
#   fuel.csv.zip       https://www.fueleconomy.gov/feg/epadata/vehicles.csv.zip, renamed
#   netflix_shows.csv  from https://www.kaggle.com/datasets/muhammadkashif724/netflix-tv-shows-2021,
#                      unpacked and given this name
#
# Then give that folder:
#
#   snakemake --cores 1 --resources gpu=1 --configfile studies/model-comparison.yaml \
#       --config data_folder=path/to/folder

data_folder: data

models:
  - {name: bert-base, source: google-bert/bert-base-uncased}
  - {name: roberta-base, source: FacebookAI/roberta-base}
  - {name: gpt2, source: openai-community/gpt2}

datasets:
  - {name: onlinefoods, path: onlinefoods.csv, label: Feedback}
  - {name: fuel, path: fuel.csv.zip}
  - {name: netflix_shows, path: netflix_shows.csv, text: description}

# A row of the fuel table has over 500 tokens, so the samples are kept small to suit a CPU.
# On a GPU, raise `max_rows` or leave it out.
inference: {batch_sizes: [8], max_rows: 16, repeats: 5}
profile: {modes: [inference], batch_sizes: [8], max_rows: 8}

# This study fine-tunes BERT and DistilBERT on Fake News Filipino, and measures their cost and
# accuracy. The articles and their labels are those of Cruz, Tan and Cheng (LREC 2020), from
# https://huggingface.co/datasets/jcblaise/fake_news_filipino. Save them as
# fake_news_filipino.csv, with the columns `article` and `label`. Then give that file's folder:
#
#   snakemake --cores 1 --resources gpu=1 --configfile studies/fake-news.yaml \
#       --config data_folder=path/to/folder
#
# At this size, the study needs a GPU. For six minutes on a CPU, end that command with:
#
#       'finetune={max_rows: 400, max_lengths: 48, batch_sizes: 16, learning_rates: 5.0e-5}'

data_folder: data
show_texts: true  # the articles are public, and the report should list their commonest words

models:
  - {name: bert-base, source: google-bert/bert-base-uncased}
  - {name: distilbert, source: distilbert/distilbert-base-uncased}

datasets:
  - name: fake news
    path: fake_news_filipino.csv
    text: article
    label: label
    positive: "1"  # the label of fake articles
    clean: {lowercase: true, remove_punctuation: true, stopwords: [english, tagalog]}

finetune:
  batch_sizes: [16, 32]
  learning_rates: [1.0e-5]
  epochs: [2]
  folds: 2  # enough to compare costs; use 5 to compare accuracies
  published:
    - {name: transfer learning, accuracy: 91%, source: "Cruz, Tan and Cheng, LREC 2020"}
    - {name: multitask learning, accuracy: 96%, source: "Cruz, Tan and Cheng, LREC 2020"}
    - name: BERT at rate 6e-5
      accuracy: 94.39%
      source: github.com/MaryNathalie/GPU-Accelerated-BERT-for-Fake-News-Detection-in-Filipino

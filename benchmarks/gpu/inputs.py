"""Models and texts for the GPU checks, made on the spot. Run it in the folder that shall get them.

The models have the shapes of BERT-base, ModernBERT-base and GPT-2 and no weights, so they show
speed and memory but nothing of accuracy. The texts are the bundled synthetic reviews, joined into
rows of many lengths.
"""

import argparse
import csv
import random
from pathlib import Path

import transformers

from transformerbench.storage.files import WORKFLOW

REVIEWS = "synthetic_reviews.csv"  # the report calls a file of this name synthetic
ROWS = 2048
TINY = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def reviews(rows: int, median_sentences: float) -> list[tuple[str, str]]:
    """Texts and labels. As in real data, most rows are short and a few are long."""
    sentences: dict[str, list[str]] = {}
    with (WORKFLOW / "datasets" / REVIEWS).open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            sentences.setdefault(row["label"], []).append(row["text"])
    draw, found = random.Random(0), []
    for label in draw.choices(sorted(sentences), k=rows):
        count = max(1, round(median_sentences * draw.lognormvariate(0, 0.7)))
        found.append((" ".join(draw.choices(sentences[label], k=count)), label))
    return found


def save_model(folder: Path, family: str, tiny: bool) -> transformers.PreTrainedConfig:
    """The config, and a tokenizer of the family's kind that has learnt the reviews' words."""
    config = transformers.AutoConfig.for_model(family, **TINY if tiny else {})
    kind = transformers.GPT2Tokenizer if family == "gpt2" else transformers.BertTokenizer
    texts = [text for text, _ in reviews(ROWS, 1)]
    tokenizer = kind().train_new_from_iterator(texts, config.vocab_size, show_progress=False)
    tokenizer.model_max_length = config.max_position_embeddings
    tokenizer.save_pretrained(folder)
    config.save_pretrained(folder)
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="two narrow layers")
    tiny = parser.parse_args().tiny
    for family in ("bert", "modernbert", "gpt2"):
        save_model(Path(family), family, tiny)
    with Path(REVIEWS).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *reviews(ROWS, 3)])


if __name__ == "__main__":
    main()

"""Tiny models and tables, made on the spot."""

import csv
import random
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared" / "data"
WORDS = [f"w{number}" for number in range(200)]
SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]  # in RoBERTa's order, whose padding id is 1
POSITIONS = 34
FAMILIES = ["bert", "distilbert", "roberta", "gpt2"]
DECODERS = ["gpt2", "llama", "mistral", "gemma2", "lfm2"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the public file {name} is not in ../shared/data")
    return SHARED / name


def save_model(folder, family="bert", seed=0, **changes):
    """Each word is one token, and the encoders add two more to every row."""
    import tokenizers
    import transformers

    vocabulary = {token: number for number, token in enumerate(SPECIAL + WORDS)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"unk_token": "[UNK]"}
    settings = {"vocab_size": len(vocabulary), "max_position_embeddings": POSITIONS}
    settings |= {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    if family in DECODERS:
        settings |= {"bos_token_id": 2, "eos_token_id": 2, "intermediate_size": 64}
    else:
        core.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
        special["pad_token"] = "[PAD]"
        wide = "hidden_dim" if family == "distilbert" else "intermediate_size"
        settings |= {"pad_token_id": 1, wide: 64}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)
    transformers.set_seed(seed)
    # Weights larger than usual make a wrong mask or position show in the output.
    config = transformers.AutoConfig.for_model(family, initializer_range=0.1, **settings | changes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


def labelled_rows(count, seed=0):
    """Distinct texts of 3 to 12 words, whose first word gives the label away."""
    draw = random.Random(seed)
    return [
        (" ".join([WORDS[i % 2], *draw.choices(WORDS[2:], k=2 + i % 10)]), ["no", "yes"][i % 2])
        for i in range(count)
    ]


def save_table(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))

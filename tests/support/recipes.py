"""Tiny sentence-transformers checkpoints, and what that library gives for them."""

import json

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from architectures import save_checkpoint

RECIPE_LIMIT = 40


def save_recipe(folder, pooling="mean", after=(), family="bert", include_prompt=True, **options):
    """As today's sentence-transformers saves it."""
    body = save_checkpoint(folder.with_name(f"{folder.name}-body"), family)
    first = modules.Transformer(str(body), max_seq_length=RECIPE_LIMIT)
    chain = [first, modules.Pooling(32, pooling, include_prompt), *after]
    SentenceTransformer(modules=chain, device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


def save_old_recipe(folder, inner="", lowercase=False, after=("Normalize",), **switches):
    """As version 2 saved it, or with `inner` version 0. Most checkpoints on the hub are so."""
    save_checkpoint(folder / inner, "bert")
    first = {"max_seq_length": RECIPE_LIMIT, "do_lower_case": lowercase}
    write_json(folder / inner / "sentence_bert_config.json", first)
    pooling = {f"pooling_mode_{name}": on for name, on in (switches or {"cls_token": True}).items()}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 32, **pooling})
    listed = [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else inner,
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(["Transformer", "Pooling", *after])
    ]
    write_json(folder / "modules.json", listed)
    return folder


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def edit_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def dense(inputs, outputs, **options):
    torch.manual_seed(outputs)
    return modules.Dense(inputs, outputs, **options)


def encoded(model, texts, **options):
    return SentenceTransformer(str(model), device="cpu").encode(texts, **options)

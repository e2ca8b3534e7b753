"""A tiny random checkpoint of any text architecture, and what plain Transformers gives for it.

Nothing here imports transformerbench, so that it cannot share a mistake with it.
"""

import copy
import random

import numpy as np
import tokenizers
import torch
import transformers

from tiny import SPECIAL, WORDS

LIMIT = 96
WINDOW = 24  # longer than a short row, and shorter than a long one
VOCABULARY = len(SPECIAL) + len(WORDS)
# Whichever of these a config has.
LAYERS = "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers"
LAYERS += " decoder_layers"
SMALL = {
    VOCABULARY: "vocab_size decoder_vocab_size vocab_size_per_layer_input",
    LIMIT + 2: "max_position_embeddings n_positions max_seq_len",
    WINDOW: "sliding_window attention_chunk_size local_attention window_size",
    64: "intermediate_size hidden_dim d_ff d_inner n_inner ffn_dim dff feed_forward_size "
    "ffn_hidden_size encoder_ffn_dim decoder_ffn_dim",
    32: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim "
    "pooler_hidden_size moe_intermediate_size shared_expert_intermediate_size",
    16: "head_dim d_head d_kv",
    8: "rotary_dim",
    4: "num_experts num_local_experts n_routed_experts",
    2: "num_attention_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads num_key_value_heads num_experts_per_tok eos_token_id sep_token_id",
    1: "pad_token_id pad_index decoder_start_token_id",
    0: "bos_token_id cls_token_id",
    0.1: "initializer_range init_std",  # so that a wrong mask or position shows in the output
}


def texts_of(*lengths):
    return [" ".join(random.Random(n).choices(WORDS, k=n)) for n in lengths]


ROWS = {
    "short": texts_of(1, 3, 4, 9),
    "long": texts_of(60, 77, 2 * LIMIT),
    "mixed": [*texts_of(2, 90, 5, 40), ("w1 w2 w3", texts_of(30)[0]), tuple(texts_of(120, 100))],
}


def save_tokenizer(folder, segments=False, padding=True):
    """Each word is one token, between [CLS] and [SEP]."""
    vocabulary = {token: number for number, token in enumerate(SPECIAL + WORDS)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    core.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        model_max_length=LIMIT,
        model_input_names=["input_ids", *["token_type_ids"] * segments, "attention_mask"],
        unk_token="[UNK]",
        cls_token="[CLS]",
        sep_token="[SEP]",
        **({"pad_token": "[PAD]"} if padding else {}),
    ).save_pretrained(folder)


def small_config(family, layers=2, **changes):
    """A change to `...` leaves that key out."""
    usual = transformers.AutoConfig.for_model(family).to_dict()
    sizes = {key: size for size, keys in SMALL.items() for key in keys.split() if key in usual}
    sizes |= {key: layers for key in LAYERS.split() if key in usual}
    if usual.get("sliding_window") is None:
        sizes.pop("sliding_window", None)
    if kinds := list(dict.fromkeys(usual.get("layer_types") or [])):
        sizes["layer_types"] = [kinds[0], kinds[-1]][:layers]
    settings = {k: v for k, v in (sizes | {"num_labels": 3} | changes).items() if v is not ...}
    return transformers.AutoConfig.for_model(family, **copy.deepcopy(settings))


def save_checkpoint(folder, family, kind="AutoModel", **changes):
    config, kind = small_config(family, **changes), getattr(transformers, kind)
    torch.manual_seed(0)
    model = kind.from_config(config) if hasattr(kind, "from_config") else kind(config)
    model.save_pretrained(folder)
    segments = getattr(config, "type_vocab_size", 0) > 1 or family in ("xlnet", "funnel")
    save_tokenizer(folder, segments)
    return folder


def documented_outputs(folder, texts, model=None, max_length=None):
    """A classifier's logits, or else the mean of the last hidden states.

    Each text meets a model that has never been called.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if model is None:
        (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
        model = getattr(transformers, name).from_pretrained(folder)
    outputs = []
    for text in texts:
        given = [text] if isinstance(text, str) else text
        inputs = tokenizer(*given, truncation=True, max_length=max_length, return_tensors="pt")
        with torch.no_grad():
            output = copy.deepcopy(model).eval()(**inputs)
        outputs.append(output.logits if "logits" in output else output.last_hidden_state.mean(1))
    return torch.cat(outputs).numpy()


def worst_error(outputs, expected):
    """The largest relative error of any row."""
    assert outputs.shape == expected.shape
    return (np.linalg.norm(outputs - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()

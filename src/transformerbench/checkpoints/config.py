"""A model's config and its positions, read without running code that the study has not allowed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoConfig, PreTrainedConfig

from transformerbench.errors import UserError

# These count from their padding id plus one: RoBERTa's 514 positions hold 512 tokens.
COUNT_FROM_PADDING = {
    "camembert",
    "data2vec-text",
    "esm",
    "ibert",
    "longformer",
    "luke",
    "markuplm",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
}
RELATIVE_SEGMENTS = {"funnel", "xlnet"}  # these compare segment ids, and so need no table of them
# Encoder-decoders that feed their input to the decoder too. Of any other, only the encoder is run.
DECODES_ITS_INPUT = {"bart", "bigbird_pegasus", "led", "mbart", "mvp", "plbart"}
CROSS_ENCODER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")


@contextmanager
def explaining_remote_code() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise UserError(
            "This model brings its own Python code. If you trust it, add "
            "`trust_remote_code: true` to the model in the study, or --trust-remote-code to `fit`."
        ) from error


def load_config(folder: Path, remote_code: bool) -> Any:
    with explaining_remote_code():
        config = AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
    if config.model_type == "dpr":  # its classes only wrap a BERT, and give no hidden states
        settings = config.to_dict() | {"model_type": "bert", "architectures": ["BertModel"]}
        config = transformers.BertConfig(**settings)
    # config.json can name an attention kernel on the hub, which would be fetched and run.
    config._attn_implementation = None
    config.return_dict = True
    for part in (config, config.get_text_config()):
        part.use_cache = False
        part.pad_token_id = getattr(part, "pad_token_id", None)
    return config


def stock_class(name: str, config: PreTrainedConfig) -> Any:
    """The model class of this name, or `None` if Transformers has none that suits the config."""
    named = getattr(transformers, name, None)
    return named if getattr(named, "config_class", None) is type(config) else None


def has_segments(config: PreTrainedConfig) -> bool:
    """Whether the model tells a pair's texts apart by segment ids.

    Some checkpoints borrow BERT's tokenizer, which gives them anyway. RoBERTa would then crash, and
    GPT-2 would add the embedding of an unrelated word.
    """
    table = getattr(config, "type_vocab_size", None) or 0
    return table > 1 or config.model_type in RELATIVE_SEGMENTS


def is_cross_encoder(config: PreTrainedConfig) -> bool:
    """A classifier that ranks by one score, or tells entailment, or that CrossEncoder has saved."""
    if not any(name.endswith("SequenceClassification") for name in config.architectures or []):
        return False
    labels = [str(label).lower() for label in (config.id2label or {}).values()]
    marked = any(hasattr(config, key) for key in CROSS_ENCODER_KEYS)
    scores = len(labels) == 1 and config.problem_type != "regression"
    return marked or scores or "entailment" in labels


def first_position(config: PreTrainedConfig) -> int:
    return int(config.pad_token_id) + 1 if config.model_type in COUNT_FROM_PADDING else 0


def position_limit(whole: PreTrainedConfig) -> int | None:
    """The most tokens in a row, where the config states it."""
    config = whole.get_text_config()
    stated = [getattr(config, key, None) or 0 for key in ("max_position_embeddings", "max_seq_len")]
    return min((count - first_position(config) for count in stated if count > 0), default=None)

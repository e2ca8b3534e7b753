"""How a model numbers its positions."""

from transformers import PreTrainedConfig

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


def first_position(config: PreTrainedConfig) -> int:
    return int(config.pad_token_id) + 1 if config.model_type in COUNT_FROM_PADDING else 0

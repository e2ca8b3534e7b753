"""Finding a pretrained model, and loading its config, tokenizer and weights."""

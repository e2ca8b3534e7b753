"""A transformer that is fine-tuned, in full or with LoRA."""

"""The `native` engine: our own kernels for BERT-style encoders."""

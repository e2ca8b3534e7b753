"""From a table to examples, tokens, samples and folds."""

"""One reader for each kind of file. Each gives rows of text, and the values behind them."""

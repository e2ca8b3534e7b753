"""One reader for each kind of file. Each gives numbered rows of cells, all of them text."""

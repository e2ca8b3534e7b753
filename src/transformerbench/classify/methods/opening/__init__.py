"""TF-IDF on the start of a long text, where its title or its gist often stands."""

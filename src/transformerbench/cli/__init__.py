"""The `transformerbench` command."""

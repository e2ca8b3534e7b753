"""Writes study.md, tables.md and study.schema.json from the product's types: `make schema`."""

"""From records to tables, and from tables to figures, HTML and PDF."""

"""From tables and findings to figures, HTML and PDF."""

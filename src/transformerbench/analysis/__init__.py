"""From records to tidy tables, statistics and findings."""

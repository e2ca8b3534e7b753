"""Where the time goes, in profiles and in traces that the study lists."""

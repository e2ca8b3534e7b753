"""How many requests a second a machine can answer within a limit on their latency."""

"""The timer, worker processes, device lock, telemetry and machine description."""

"""What a job is given, its key, the manifest that lists it, and the checks of its record."""

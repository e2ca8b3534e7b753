"""What each job does. Only the `*_worker` modules import torch."""

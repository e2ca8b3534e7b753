"""Clipping gradients on a CPU, where each pass over them waits for memory."""

import torch

EPSILON = 1e-6  # as in torch's own clipping


@torch.no_grad()
def clip_in_next_step(optimizer: torch.optim.Optimizer, most: float) -> torch.Tensor:
    """Returns the gradients' norm. A fused optimizer then scales them as it reads them."""
    assert optimizer.defaults["fused"]
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    gradients = [weight.grad.reshape(-1) for weight in weights if weight.grad is not None]
    norm = torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt()
    vars(optimizer)["grad_scale"] = ((norm + EPSILON) / most).clamp(min=1)
    return norm

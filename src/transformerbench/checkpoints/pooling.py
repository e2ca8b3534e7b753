"""From hidden states to one vector for each row: a recipe's pooling, and the layers after it."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_utils import load_state_dict

from transformerbench.checkpoints.recipe import Layer, Recipe
from transformerbench.checkpoints.source import WHOLE_WEIGHTS
from transformerbench.errors import UnsupportedModelError, UserError

Reduce = Callable[[Tensor], Tensor]
DEFAULT_ACTIVATION = "torch.nn.Tanh"


def _pool(
    modes: tuple[str, ...],
    states: Tensor,  # (..., width), of a batch's tokens, which may be padded or packed
    column: Tensor,  # (..., 1): each token's place in its row
    pooled: Tensor,  # (..., 1): false for padding, and for a prompt that pooling leaves out
    total: Reduce,  # to (rows, ...)
    largest: Reduce,
    spread: Reduce,  # from a value for each row to one for each token
) -> Tensor:
    def weighted_sum(weights: Tensor) -> Tensor:
        # Padding may hold NaN, which a weight of zero would not remove.
        return total(torch.where(weights != 0, states * weights, 0.0))

    def pool(mode: str) -> Tensor:
        weights = pooled.float()
        if mode == "max":
            return largest(torch.where(pooled, states, -torch.inf))
        if mode in ("cls", "lasttoken"):
            place = torch.where(pooled, column.float() * (-1 if mode == "cls" else 1), -torch.inf)
            return weighted_sum(weights * (place == spread(largest(place))))
        if mode == "weightedmean":
            weights = weights * (column + 1)
        count = total(weights).clamp(min=1e-9)
        return weighted_sum(weights) / (count.sqrt() if mode == "mean_sqrt_len_tokens" else count)

    return torch.cat([pool(mode) for mode in modes], 1)


def pool_padded(modes: tuple[str, ...], states: Tensor, pooled: Tensor) -> Tensor:
    """`states` is (rows, tokens, width), and `pooled` is a mask of (rows, tokens)."""
    if states.shape[1] != pooled.shape[1]:  # Funnel shortens its rows
        pooled = pooled.new_ones(states.shape[:2])
    column = torch.arange(states.shape[1], device=states.device)[None, :, None]
    return _pool(
        modes,
        states.float(),
        column,
        pooled[..., None] != 0,
        total=lambda values: values.sum(1),
        largest=lambda values: values.amax(1),
        spread=lambda values: values[:, None],
    )


def pool_packed(
    modes: tuple[str, ...], states: Tensor, pooled: Tensor, owner: Tensor, column: Tensor, rows: int
) -> Tensor:
    """`states` is (tokens, width). `owner` is each token's row, and `column` its place there."""

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(rows, values.shape[1]).index_add_(0, owner, values)

    def largest(values: Tensor) -> Tensor:
        lowest = values.new_full((rows, values.shape[1]), -torch.inf)
        return lowest.scatter_reduce_(0, owner[:, None].expand_as(values), values, "amax")

    return _pool(
        modes,
        states.float(),
        column[:, None],
        pooled[:, None] != 0,
        total,
        largest,
        lambda v: v[owner],
    )


class Projection(nn.Module):
    """The layers that follow a recipe's pooling. They are small, and stay in fp32."""

    def __init__(self, recipe: Recipe, random_weights: bool) -> None:
        super().__init__()
        self.width, self.layers = recipe.width, nn.Sequential()
        for layer in recipe.layers:
            if layer.kind == "Normalize":
                self.layers.append(_Normalize())
            elif layer.kind != "Dropout":
                self.layers.append(_with_weights(layer, random_weights))

    def forward(self, pooled: Tensor) -> Tensor:
        return torch.as_tensor(self.layers(pooled)[:, : self.width])


def load_projection(
    recipe: Recipe, random_weights: bool, seed: int, device: str
) -> Projection | None:
    if not (recipe.layers or recipe.width):
        return None
    torch.default_generator.manual_seed(seed)
    return Projection(recipe, random_weights).to(device).eval()


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors, dim=-1)


class _Dense(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        settings = layer.settings
        sizes = settings["in_features"], settings["out_features"]
        self.linear = nn.Linear(*sizes, bias=settings.get("bias", True))
        self.activation = _activation(settings.get("activation_function", DEFAULT_ACTIVATION))
        self.residual: nn.Module | None = None
        if settings.get("use_residual"):
            same = sizes[0] == sizes[1]
            self.residual = nn.Identity() if same else nn.Linear(*sizes, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        output = torch.as_tensor(self.activation(self.linear(vectors)))
        return output if self.residual is None else output + self.residual(vectors)


def _activation(name: str) -> nn.Module:
    """It is looked up and never imported, so that a checkpoint cannot run code by naming it."""
    short = name.rpartition(".")[2]
    if name.startswith("torch.nn.") and short in ("Identity", *nn.modules.activation.__all__):
        activation: nn.Module = getattr(torch.nn, short)()
        return activation
    raise UnsupportedModelError(f"the recipe's Dense module has the unknown activation {name}")


def stored_weights(folder: Path, old: str = "", new: str = "") -> dict[str, Tensor]:
    """Those whose names hold `old`, with `new` in place of it and of all before it."""
    paths = [folder / name for name in WHOLE_WEIGHTS if (folder / name).is_file()]
    if not paths:
        raise UserError(f"{folder} lacks its weights. Copy or download the checkpoint whole.")
    stored = load_state_dict(paths[0]).items()
    return {new + name[name.index(old) + len(old) :]: t for name, t in stored if old in name}


def _with_weights(layer: Layer, random_weights: bool) -> nn.Module:
    module: nn.Module
    if layer.kind == "Dense":
        module = _Dense(layer)
    else:  # under the name that its weights have
        module = nn.Sequential(OrderedDict(norm=nn.LayerNorm(layer.settings["dimension"])))
    if random_weights:
        return module
    try:
        module.load_state_dict(stored_weights(layer.folder, *layer.renamed))
    except RuntimeError as error:
        raise UserError(f"The weights in {layer.folder} do not fit its config: {error}") from error
    return module

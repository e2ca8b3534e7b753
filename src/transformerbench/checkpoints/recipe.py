"""A checkpoint's sentence-transformers recipe: how its authors turn a text into a vector.

The recipe is a chain of modules, listed in modules.json. This reads it without importing torch or
sentence-transformers, and never runs code that it names.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from transformerbench.data.examples import Text, parts
from transformerbench.errors import Message, UnsupportedModelError, UserError, suggest

MODULES_FILE = "modules.json"
LIMIT_FILE, PROMPTS_FILE = "sentence_bert_config.json", "config_sentence_transformers.json"
RECIPE_FILES = (MODULES_FILE, LIMIT_FILE, PROMPTS_FILE)
LIBRARY = "sentence_transformers."
IDENTITY = "torch.nn.modules.linear.Identity"
AFTER_POOLING = ("Dense", "Dropout", "LayerNorm", "Normalize")
# Older checkpoints have a switch for each mode. Several modes are concatenated in this order.
POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# The first module's arguments for loading and tokenizing, and those that change no fp32 output.
ARGUMENT_GROUPS = (
    *("model_args", "tokenizer_args", "config_args"),
    *("model_kwargs", "processor_kwargs", "config_kwargs", "processing_kwargs"),
)
HARMLESS_ARGUMENTS = {
    "add_pooling_layer",
    "attn_implementation",
    "dtype",
    "padding_side",
    "torch_dtype",
    "trust_remote_code",
}


class Module(NamedTuple):
    kind: str  # its class's name in sentence-transformers, or the whole name of any other
    path: str  # of its folder, within the checkpoint's


class Layer(NamedTuple):
    """A module that follows the pooling."""

    kind: str
    folder: Path
    settings: dict[str, Any]
    # If its weights lie among the transformer's: what they are called there, and in the module.
    renamed: tuple[str, str] = ("", "")


@dataclass(frozen=True)
class Recipe:
    """The defaults give the plain mean of the last hidden states."""

    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    layers: tuple[Layer, ...] = ()
    width: int | None = None  # to which the vector is truncated
    max_length: int | None = None
    lowercase: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None  # the name of one
    middle_layers: tuple[int, ...] = ()  # the mean after each of these follows the vector
    most_tokens: int | None = None  # with it, a text beyond the limit is read in pieces up to this

    def with_prompt(self, prompt: str) -> "Recipe":
        """Unless it has a default of its own."""
        if not prompt or self.default_prompt:
            return self
        name = "classification"
        return replace(self, prompts=self.prompts | {name: prompt}, default_prompt=name)

    def prompt(self, name: str | None = None) -> str:
        name = self.default_prompt if name is None else name
        if name is None:
            return ""
        if name not in self.prompts:
            hint = suggest(str(name), self.prompts) if self.prompts else "It has none."
            raise UserError(f"The model has no prompt called {name!r}. {hint}")
        return self.prompts[name]

    def prepared(self, text: Text, prompt: str) -> list[str]:
        """What the tokenizer gets: one text, or the two of a pair."""
        first, *second = parts(text)
        texts = [prompt + first, *second]
        # Letter by letter, as a tokenizer does it. `lower` alone treats a final sigma differently.
        return ["".join(map(str.lower, each)) for each in texts] if self.lowercase else texts


NO_RECIPE = Recipe()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"The checkpoint lacks {path}. Copy or download it whole.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def _optional(path: Path) -> dict[str, Any]:
    return dict(read_json(path)) if path.is_file() else {}


def is_dpr(folder: Path) -> bool:
    return _optional(folder / "config.json").get("model_type") == "dpr"


def _dpr_recipe(folder: Path) -> Recipe:
    """The recipe that equals DPR's code: the first token's state, and maybe a linear layer."""
    config = read_json(folder / "config.json")
    if not (width := config.get("projection_dim")):
        return Recipe(pooling=("cls",))
    dense = {"in_features": config["hidden_size"], "out_features": width}
    dense["activation_function"] = IDENTITY
    return Recipe(("cls",), layers=(Layer("Dense", folder, dense, ("encode_proj.", "linear.")),))


def listed_modules(folder: Path) -> list[Module]:
    path = folder / MODULES_FILE
    if not path.is_file():
        return [Module("Transformer", ""), Module("Pooling", "")] if is_dpr(folder) else []
    try:
        listed = [(entry["type"], PurePosixPath(entry["path"])) for entry in read_json(path)]
    except (KeyError, TypeError):
        raise UserError(f"{path} must list modules, each with a `type` and a `path`.") from None
    if any(place.is_absolute() or ".." in place.parts for _, place in listed):
        raise UserError(f"{path} names a folder outside the checkpoint.")
    return [
        Module(kind.rpartition(".")[2] if kind.startswith(LIBRARY) else kind, "/".join(place.parts))
        for kind, place in listed
    ]


def read_recipe(folder: Path) -> Recipe:
    """A recipe that cannot be followed whole is refused, since its outputs would be wrong.

    A cross-encoder's has only the transformer, with its limit and prompts.
    """
    if not (modules := listed_modules(folder)):
        return NO_RECIPE
    if not (folder / MODULES_FILE).is_file():
        return _dpr_recipe(folder)
    kinds = [module.kind for module in modules]
    starts_well = kinds[:2] in (["Transformer"], ["Transformer", "Pooling"])
    if not (starts_well and set(kinds[2:]) <= set(AFTER_POOLING)):
        raise _refusal(reason=f"has the modules {', '.join(kinds)}")
    # The first releases named this file for the architecture.
    settings_files = sorted((folder / modules[0].path).glob("sentence_*_config.json"))
    first = _optional(settings_files[0]) if settings_files else {}
    arguments = {k: v for group in ARGUMENT_GROUPS for k, v in (first.get(group) or {}).items()}
    max_length = arguments.pop("model_max_length", first.get("max_seq_length"))
    if unknown := sorted(set(arguments) - HARMLESS_ARGUMENTS):
        raise _refusal(reason=f"sets the argument {unknown[0]}")
    if "message" in first.get("modality_config", {}):
        raise _refusal(reason="puts each text into a chat template")
    pooling = read_json(folder / modules[1].path / "config.json") if modules[1:] else {}
    whole = _optional(folder / PROMPTS_FILE)
    return Recipe(
        pooling=_pooling_modes(pooling),
        pools_prompt=pooling.get("include_prompt", True),
        layers=tuple(_layer(folder, module) for module in modules[2:]),
        width=whole.get("truncate_dim"),
        max_length=max_length,
        lowercase=bool(first.get("do_lower_case")),
        prompts={name: text or "" for name, text in (whole.get("prompts") or {}).items()},
        default_prompt=whole.get("default_prompt_name"),
    )


def _pooling_modes(settings: dict[str, Any]) -> tuple[str, ...]:
    switched_on = [mode for switch, mode in POOLING_SWITCHES.items() if settings.get(switch)]
    given = settings.get("pooling_mode") or switched_on or "mean"
    modes = (given,) if isinstance(given, str) else tuple(given)
    if unknown := [mode for mode in modes if mode not in POOLING_SWITCHES.values()]:
        raise _refusal(reason=f"has the pooling mode {unknown[0]!r}")
    return modes


def _layer(folder: Path, module: Module) -> Layer:
    path = folder / module.path / "config.json"
    has_weights = module.kind in ("Dense", "LayerNorm")
    settings = read_json(path) if has_weights else _optional(path) if module.path else {}
    for key in ("module_input_name", "module_output_name"):
        if settings.get(key) not in (None, "sentence_embedding"):
            raise _refusal(reason=f"applies its {module.kind} module to {settings[key]!r}")
    return Layer(module.kind, path.parent, settings)


def _refusal(reason: Message) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the checkpoint's sentence-transformers recipe {reason}, which transformerbench cannot "
        "follow"
    )

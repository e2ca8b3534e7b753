"""What each generation engine can do. Planning and the report read this, so it imports no torch."""

from typing import NamedTuple


class GeneratorTraits(NamedTuple):
    code: str  # its class
    fixed_cache: bool = False  # it is made for the whole length, where Transformers' own grows


GENERATOR_TRAITS = {
    "cached": GeneratorTraits("transformerbench.engines.generation.Generator"),
    "uncached": GeneratorTraits("transformerbench.engines.generation.UncachedGenerator"),
    "static": GeneratorTraits(
        "transformerbench.engines.generation.StaticGenerator", fixed_cache=True
    ),
}

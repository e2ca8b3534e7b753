"""A model as a study names it. `Runner` needs this without the rest of the schema."""

from typing import Annotated, Literal

from transformerbench.study.settings import AnyCase, NamedSettings, Text


class ModelSettings(NamedSettings):
    main_key = "source"

    source: Text
    name: Text = ""
    revision: Text | None = None
    weights: Annotated[Literal["pretrained", "random"], AnyCase] = "pretrained"
    trust_remote_code: bool = False

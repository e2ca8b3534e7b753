"""A model as a study names it. `Runner` needs this without the rest of the schema."""

from typing import Annotated, Any, Literal

from pydantic import model_validator

from transformerbench.study.settings import AnyCase, Settings, Text, named_by


class ModelSettings(Settings):
    source: Text
    name: Text = ""
    revision: Text | None = None
    weights: Annotated[Literal["pretrained", "random"], AnyCase] = "pretrained"
    trust_remote_code: bool = False

    @model_validator(mode="before")
    @classmethod
    def _named_by_source(cls, given: Any) -> Any:
        return named_by("source", given)

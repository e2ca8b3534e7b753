"""The study's JSON Schema for editors, which `make schema` writes and a test keeps current."""

import json
from typing import Any

from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.study.schema import Study

NAMED = ["ModelSettings", "DatasetSettings", "TraceSettings", "GpuSettings", "MachineSettings"]
NAMED += ["TableSettings"]
# Pydantic does not know what the validators also take.
WORDS = dict.fromkeys(("max_rows", "max_lengths"), "^all$") | dict.fromkeys(
    ("requests", "repeats"), "^auto$"
)
WORDS |= dict.fromkeys(("accuracy", "f1", "min_accuracy", "min_f1", "min_agreement"), "%$")
WORDS |= {"lora_ranks": "^(full|none)$"}
WORDS |= dict.fromkeys(("target_accuracy", "warmup", "min_spearman"), "%$")


def editor_schema(study: type[Study]) -> str:
    schema = study.model_json_schema()
    for name, model in [("Study", schema), *schema["$defs"].items()]:
        model.pop("title")
        model["properties"] = {
            key: _loose(key, value) for key, value in model["properties"].items()
        }
        if name in NAMED:
            model["type"] = ["object", "string"]
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A transformerbench study",
    }
    return json.dumps(head | schema, indent=1) + "\n"


def _loose(key: str, node: dict[str, Any]) -> dict[str, Any]:
    """One value may stand for a list of one, and a number for a name."""
    node = {name: value for name, value in node.items() if name != "title"}
    default = {"default": node.pop("default")} if node.get("default") is not None else {}
    node.pop("default", None)
    forms = []
    for form in node.get("anyOf", [node]):
        if form.get("type") == "array":
            item = _loose(key, form["items"])
            forms += [form | {"items": item}, item] + [{"type": "null"}] * ("minItems" not in form)
        elif form.get("type") == "string" and "enum" not in form and "const" not in form:
            forms.append(form | {"type": ["string", "number", "boolean"]})
        else:
            forms.append(form)
    if key in WORDS:
        forms.append({"type": "string", "pattern": WORDS[key]})
    forms = [form for place, form in enumerate(forms) if form not in forms[:place]]
    return ({"anyOf": forms} if forms[1:] else forms[0]) | default


if __name__ == "__main__":
    print(editor_schema(STUDY_SCHEMA), end="")

"""The inference engines by name, and the plain computation that each must reproduce."""

from collections.abc import Iterable, Sequence

import torch
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row
from transformerbench.errors import UnsupportedModelError
from transformerbench.models.agreement import relative_error, tolerance
from transformerbench.models.batching import unequal_pair
from transformerbench.models.engine import Engine, classifies, precision
from transformerbench.models.exported import Exported
from transformerbench.models.packed import Packed
from transformerbench.models.padded import Compiled, Padded, Single, Sorted

ENGINES: dict[str, type[Engine]] = {
    "single": Single,
    "padded": Padded,
    "sorted": Sorted,
    "packed": Packed,
    "compiled": Compiled,
    "onnxruntime": Exported,
}


@torch.inference_mode()
def plain_outputs(model: PreTrainedModel, rows: Iterable[Row]) -> torch.Tensor:
    """One row at a time: no padding, mask or packing that could be wrong."""
    outputs = []
    with precision("fp32"):
        for row in rows:
            output = model(input_ids=torch.tensor(row, dtype=torch.long, device=model.device)[None])
            outputs.append(
                output.logits[0] if classifies(model) else output.last_hidden_state[0].mean(0)
            )
    return torch.stack(outputs).cpu()


def check_rows_stay_apart(model: PreTrainedModel, engine: str, rows: Sequence[Row]) -> None:
    """Some models mix positions outside attention, or ignore masks or position ids.

    This is asked of the fp32 model, since another dtype's rounding could hide the answer.
    """
    if engine == "single":
        return
    pair = unequal_pair(rows)
    run: Packed | Padded = (Packed if engine == "packed" else Padded)(model, 2)
    run.runs = model  # a fused copy would keep the fp32 weights alive after they are converted
    errors = map(relative_error, run(pair).numpy(), (run([row]).numpy()[0] for row in pair))
    if max(errors) > tolerance(classifies(model)):
        raise UnsupportedModelError(
            f"in {model.config.model_type} models, a row's output would depend on the other rows "
            "of its batch"
        )

"""Running a frozen encoder's fold under each inference setting, in a fresh process."""

from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.evaluation import Fold
from transformerbench.classify.methods.frozen.method import MOST_TOKENS
from transformerbench.classify.methods.frozen.vectors import Encoder
from transformerbench.classify.methods.frozen.worker import open_encoder, recipe_of
from transformerbench.classify.scoring import ScoringJob, Served, Serving
from transformerbench.classify.scoring_worker import serve_each
from transformerbench.classify.weights import arrays_from_text
from transformerbench.data.examples import Text
from transformerbench.data.tokens import sampled
from transformerbench.engines.base import Options
from transformerbench.measure.device import Device
from transformerbench.storage.progress import Progress
from transformerbench.tasks.solvers import Array, LinearHead
from transformerbench.tasks.task import Task

FEWEST_ROWS = 200  # however long they are


def serve(
    encoder: Encoder,
    head: str,
    task: Task,
    fold: Fold,
    texts: list[Text],
    job: ScoringJob,
    progress: Progress,
) -> Served:
    """As `Runner` would run the saved model. A large fold is cut down to a seeded sample."""
    target, linear = encoder.target, LinearHead(**arrays_from_text(head))
    Device(target.device, target.threads)
    tokenizer = Tokenizer(encoder.folder, encoder.pin.remote_code, recipe_of(encoder))
    limit = encoder.max_length or tokenizer.recipe.most_tokens
    mean_length = tokenizer.encode_up_to(texts, limit, None).lengths.mean()
    chosen = sampled(len(texts), max(FEWEST_ROWS, round(MOST_TOKENS / mean_length)), target.seed)
    for name in ("held_out", "truth", "clusters", "predicted"):
        setattr(fold, name, [getattr(fold, name)[i] for i in chosen])
    fold.confidence, fold.similarity, fold.outputs = [], [], None

    def logits_of(serving: Serving) -> Array:
        model = open_encoder(encoder, [serving.engine], Options(serving.dtype, serving.attention))
        return linear.logits(model(texts[i] for i in chosen))

    servings = serve_each(job, task, fold, logits_of, target.device, progress)
    return Served(classes=list(task.labels), fold=fold, servings=servings)

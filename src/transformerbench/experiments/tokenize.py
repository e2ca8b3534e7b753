"""Tokenizing a whole dataset for one model."""

from transformerbench.data.examples import Examples
from transformerbench.measure.timer import Timer
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.results.files import TOKENS
from transformerbench.results.progress import Progress
from transformerbench.results.tokenized import Tokenized
from transformerbench.study.spec import Spec


def tokenize(spec: Spec, progress: Progress) -> Tokenized:
    assert spec.model
    progress.report(0, "fetching the tokenizer")
    tokenizer = Tokenizer(spec.model.fetch(weights=False))
    texts = Examples.load(spec.inputs["examples"]).texts
    tokens, seconds = Timer().once(lambda: tokenizer.encode(texts, progress))
    tokens.save(spec.record.with_suffix(TOKENS))
    progress.report(1, "counting the rows that were cut")
    return Tokenized(
        rows=len(texts),
        tokens=len(tokens.ids),
        length_limit=tokenizer.limit,
        truncated_rows=tokenizer.count_truncated(texts, tokens),
        seconds=seconds,
    )

"""Tokenizing a whole dataset for one model."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from transformerbench.checkpoints.recipe import NO_RECIPE
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.examples import in_chunks, stored_labels, stored_texts
from transformerbench.data.records import PADDING_BATCH, Tokenized
from transformerbench.data.tokens import Tokens, padded_positions, save_tokens
from transformerbench.errors import UnsupportedModelError
from transformerbench.jobs.spec import Spec
from transformerbench.measure.timer import Timer
from transformerbench.storage.files import TOKENS
from transformerbench.storage.progress import Progress

CHUNK_CHARACTERS = 500_000


def tokenize(spec: Spec, progress: Progress) -> Tokenized:
    assert spec.model
    progress.report(0, "fetching the tokenizer")
    folder, recipe = spec.model.fetch(weights=False), NO_RECIPE
    with suppress(UnsupportedModelError):  # inference is then skipped, and says why
        recipe = spec.model.recipe(folder)
    tokenizer = Tokenizer(folder, spec.model.remote_code, recipe)
    source, target = spec.inputs["examples"], spec.record.with_suffix(TOKENS)
    rows, seconds, unknown = len(stored_labels(source)), [], []
    full_lengths: Counter[int] = Counter()

    def chunks() -> Iterator[Tokens]:
        for texts in in_chunks(stored_texts(source), CHUNK_CHARACTERS):
            tokens, spent = Timer().once(partial(tokenizer.encode, texts))
            seconds.append(spent)
            unknown.append(tokenizer.count_unknown(tokens))
            full_lengths.update(tokenizer.untruncated_lengths(texts, tokens))
            progress.tick(full_lengths.total() / rows, "tokenizing")
            yield tokens

    save_tokens(chunks(), target)
    stored = Tokens.load(target)
    return Tokenized(
        rows=rows,
        tokens=len(stored.ids),
        length_limit=tokenizer.limit,
        lengths=dict(sorted(full_lengths.items())),
        unknown_tokens=sum(unknown),
        padded_positions=padded_positions(stored.lengths, PADDING_BATCH),
        own_code_unused=tokenizer.own_code_unused,
        cross_encoder=tokenizer.cross_encoder,
        seconds=sum(seconds),
    )

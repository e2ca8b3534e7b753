"""Page one's large figures, and the command that uses the winner."""

import shlex
from collections.abc import Iterator

from transformerbench.classify.promise import rows_to_check
from transformerbench.pipeline.summary import Answer, Headline, KeyFigure
from transformerbench.recommend.choices import Choice
from transformerbench.reporting.answer.basis import Basis
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.chart import MILLION, chart_of, is_simple
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.reporting.answer.handover import predict_command
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.reporting.answer.traffic import asked_rate, least_hardware
from transformerbench.wording import counted, duration, figure, money


def headline(answer: Answer, situation: Situation) -> Headline:
    chosen, traffic = situation.chosen, least_hardware(situation.capacity)
    figures = list(_quality(situation.basis)) if situation.basis else []
    if answer.learned is not False:
        if chosen:
            figures += _speed(chosen, situation)
        if traffic:
            figures += _for_traffic(traffic, has_speed=bool(chosen and chosen.rows_per_s))
        elif chosen:
            figures += [*_cost(chosen), _hardware(chosen, situation)]
    return Headline(
        figures=figures,
        chart=chart_of(situation, chosen) if chosen else None,
        next_step=_next_step(answer),
    )


def command(answer: Answer, situation: Situation) -> str | None:
    """`None` where `predict` would not run the model as it was measured."""
    if answer.saved_model:
        return predict_command(answer.saved_model, answer.serving, answer.device)
    if not (chosen := situation.chosen) or chosen.training or not (row := chosen.serving):
        return None
    note = situation.notes[row.model]
    if row.max_length or row.attention != "sdpa" or note.random_weights or note.recipe_warning:
        return None
    output = "labelled.csv" if row.task == "classification" else "vectors.npy"
    text = predict_command(note.source, row.settings, row.device, output)
    columns = {d["name"]: d.get("text") for d in situation.manifest.study.get("datasets", [])}
    text += "".join(
        f" {shlex.quote(f'--text={column}')}" for column in columns.get(row.dataset) or []
    )
    return text + " --trust-remote-code" * note.remote_code


def scope(basis: Basis) -> str | None:
    """Of a promise that no sample of real traffic stands behind."""
    if basis.calibrated_on.source == "validation":
        return None
    like = "those of the test file" if basis.files else "the training rows"
    text, rows = f"These figures are for texts like {like}.", rows_to_check(basis.winner)
    if basis.files and not basis.row.confidence:
        return text
    key = "validation" if basis.row.confidence else "test"
    return f"{text} A {key} file of {rows:,} real rows would check them."


def _next_step(answer: Answer) -> str:
    if answer.next_step:
        return answer.next_step + " To use it anyway:" * bool(answer.command)
    if answer.command and answer.decision == "review" and answer.label_kind == "class":
        return "To label a new file, and mark the unsure rows:"
    if answer.command:
        return "To label a new file:" if answer.learned else "To run it on a new file:"
    if answer.learned:
        return "It is not saved. To get it, add `screen:` to the study, and run again."
    return "The Python code that runs it follows its measurements." if answer.model else ""


def _quality(basis: Basis) -> Iterator[KeyFigure]:
    row, own = basis.row, basis.scores
    metric = "rmse" if own.scores[basis.metric] is None else basis.metric
    name, value = row.task.score_name(metric), shown_score(own.scores[metric], metric)
    rivals = {"for one fixed answer": basis.constant.scores[metric]}
    if not row.learned:
        yield KeyFigure(value=value, caption=f"{name} of the top-ranked model")
        for how, score in rivals.items():
            if score is not None:
                yield KeyFigure(value=shown_score(score, metric), caption=how)
        return
    if basis.simple:
        rival, scores = basis.simple
        rivals[rival.method.as_rival.format(rival.model)] = scores.scores[metric]
    if basis.texts != basis.scored_texts:
        share = len(basis.checked.truth) / basis.checked.is_counted.sum()
        name += f" on the {share:.0%} in scope"
    known = [(score, how) for how, score in rivals.items() if score is not None]
    if strongest := (min if metric == "rmse" else max)(known, default=None):
        name += f", against {shown_score(strongest[0], metric)} {strongest[1]}"
    yield KeyFigure(value=value, caption=name)


def _speed(chosen: Choice, situation: Situation) -> Iterator[KeyFigure]:
    if chosen.rows_per_s:
        place = f" on {chosen.row.machine}" if situation.manifest.named else ""
        caption = f"texts a second{place}" + (", model time only" if chosen.serving else "")
        yield KeyFigure(value=figure(chosen.rows_per_s), caption=caption)
    elif chosen.training:
        yield KeyFigure(value=duration(chosen.training.file_seconds), caption="to train, estimated")


def _cost(chosen: Choice) -> Iterator[KeyFigure]:
    if not chosen.rows_per_s:
        return
    seconds = MILLION / chosen.rows_per_s
    if chosen.price is None:
        yield KeyFigure(value=duration(seconds), caption="of machine time per million texts")
    else:
        caption = f"is the cost of a million texts, at {_price(chosen.price)} an hour"
        yield KeyFigure(value=money(chosen.cost(seconds)), caption=caption)


def _price(price: float) -> str:
    return f"{price:,.2f}" if price == round(price, 2) else f"{price:g}"


def _hardware(chosen: Choice, situation: Situation) -> KeyFigure:
    row, serving, manifest = chosen.row, chosen.serving, situation.manifest
    if row.device == "cpu":
        threads = (serving and serving.threads) or manifest.named.get(row.machine, manifest.threads)
        value, words = "No GPU", [counted(1 if is_simple(chosen) else threads, "CPU thread")]
    else:
        value, words = (
            "1 GPU",
            [situation.gpu_of(row.machine) if row.device == "cuda" else "Apple's"],
        )
    if serving and serving.peak_mib:
        words.append(f"{serving.peak_mib:,.0f} MiB of memory")
    return KeyFigure(value=value, caption=", ".join(words))


def _for_traffic(row: CapacityRow, has_speed: bool) -> Iterator[KeyFigure]:
    assert row.replicas and row.hours_per_million
    predicted = " (predicted)" * (row.source == "predicted")
    if not has_speed:
        caption = f"requests a second on each{predicted}"
        yield KeyFigure(value=figure(row.requests_per_second), caption=caption)
    if row.cost_per_million is None:
        caption = (
            f"of {'GPU' if row.on_gpu else 'machine'} time per million requests at your "
            f"traffic{predicted}"
        )
        yield KeyFigure(value=duration(3600 * row.hours_per_million), caption=caption)
    else:
        caption = f"is the cost of a million requests at your traffic{predicted}"
        yield KeyFigure(value=money(row.cost_per_million), caption=caption)
    if row.on_gpu:
        value, kind = counted(row.replicas, "GPU"), f"{row.target}{predicted}"
    elif row.is_part_of_machine:
        value, kind = counted(row.replicas, "replica"), f"of {counted(row.cores[0], 'CPU thread')}"
    else:
        value, kind = counted(row.replicas, "machine"), "with no GPU"
    yield KeyFigure(value=value, caption=f"{kind}, for {asked_rate(row)}")

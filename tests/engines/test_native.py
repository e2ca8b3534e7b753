"""The `native` engine, against the models' own code."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from encoders import MOST_ERROR, OddModel, worst_error
from tiny import labelled_rows, save_model, shared
from transformerbench.api import Runner, UnsupportedModelError
from transformerbench.checkpoints.recipe import POOLING_SWITCHES
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.data.tokens import NOT_POOLED
from transformerbench.engines import registry
from transformerbench.engines.base import Options
from transformerbench.engines.checks.agreement import cosines, relative_error
from transformerbench.engines.native import bert_style, cpu, int8_ranges
from transformerbench.engines.packed import Packed
from transformerbench.kernels import building, encoder_building

pytestmark = pytest.mark.skipif(not building.compiler(), reason="needs a C compiler")
TEXTS = [text for text, _ in labelled_rows(9)]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return OddModel(tmp_path_factory.mktemp("odd"))


@pytest.fixture
def uncached(monkeypatch):
    """As in a new process."""
    monkeypatch.setattr(cpu, "encoder_library", encoder_building.encoder_library.__wrapped__)


@pytest.mark.parametrize("classes", [0, 3], ids=["vectors", "logits"])
@pytest.mark.parametrize("family", bert_style.MODULES)
def test_each_family_gives_its_own_outputs_at_odd_sizes(tmp_path, family, classes):
    odd = OddModel(tmp_path, family, classes)
    expected = odd.expected()
    for dtype, most in MOST_ERROR.items():
        assert worst_error(odd.engine(dtype)(odd.rows), expected) < most * (2 if classes else 1)


@pytest.mark.parametrize(("width", "heads"), [(8, 8), (96, 2), (128, 2), (160, 2), (192, 1)])
def test_any_size_of_head_works(tmp_path, width, heads):
    odd = OddModel(tmp_path, hidden_size=width, num_attention_heads=heads, num_hidden_layers=1)
    assert worst_error(odd.engine()(odd.rows), odd.expected()) < 1e-5


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
@pytest.mark.parametrize("size", [32, 64])
def test_attention_in_integers_is_accurate_over_several_blocks_of_keys(tmp_path, family, size):
    """The other layers' error in int8 is the same on short rows, which attend in fp32."""
    odd = OddModel(tmp_path, family, hidden_size=2 * size, num_attention_heads=2)
    rows = [odd.rows[0][:length] for length in (39, 40, 41, 128, 129, 201)]
    output, expected = (
        odd.engine("int8", pooling=("cls",))(rows),
        odd.expected(rows, pooling=("cls",)),
    )
    assert worst_error(output, expected) < MOST_ERROR["int8"]
    assert torch.equal(odd.engine("int8", 1, pooling=("cls",), threads=1)(rows), output)
    next(w for name, w in odd.model.named_parameters() if "att" in name and w.dim() == 2).data[
        3, 4
    ] = torch.nan
    assert odd.engine("int8")(rows).isnan().any(1).all()


@pytest.mark.parametrize("pooling", ["mean", "cls", "max"])
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_the_middle_layers_means_follow_the_vector(tmp_path, family, pooling):
    odd = OddModel(tmp_path, family, num_hidden_layers=3)
    rows, options = odd.rows[3:8], {"pooling": (pooling,), "middle_layers": (1, 2)}
    with torch.no_grad():
        states = odd.model(torch.tensor(rows[1][None]), output_hidden_states=True).hidden_states
    expected, width = odd.expected(rows, **options), states[0].shape[2]
    assert expected[1, width:] == pytest.approx(torch.cat(states[1:3], 2)[0].mean(0), abs=1e-5)
    for engine in (odd.engine(**options), Packed(odd.model, 3, Options(**options))):
        assert worst_error(engine(rows), expected) < 1e-5


def test_a_head_that_takes_the_mean_gets_it(tmp_path):
    odd = OddModel(tmp_path, "modernbert", 3, classifier_pooling="mean")
    assert worst_error(odd.engine()(odd.rows), odd.expected()) < 2e-5


@pytest.mark.parametrize("pooling", [*((m,) for m in POOLING_SWITCHES.values()), ("cls", "mean")])
@pytest.mark.parametrize("prompt_tokens", [0, 2])
def test_each_pooling_leaves_out_a_prompt(odd, pooling, prompt_tokens):
    rows = [row.copy() for row in odd.rows[3:10]]
    for row in rows:
        row[:prompt_tokens] |= NOT_POOLED
    output = odd.engine(pooling=pooling)(rows)
    assert worst_error(output, odd.expected(rows, pooling=pooling)) < 1e-5


@pytest.mark.parametrize("dtype", MOST_ERROR)
def test_a_rows_output_depends_on_neither_its_batch_nor_the_threads(odd, dtype):
    alone = odd.engine(dtype, size=1, threads=1)(odd.rows)
    for size, threads in [(32, 1), (32, 2), (5, 3), (1, 2)]:
        assert torch.equal(odd.engine(dtype, size, threads=threads)(odd.rows), alone)


def test_calls_from_several_threads_do_not_share_memory(odd):
    engine = odd.engine(threads=1)
    expected = engine(odd.rows)
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(each, expected) for each in pool.map(engine, [odd.rows] * 6))


def test_a_longer_row_than_any_before_gets_room(tmp_path):
    odd = OddModel(tmp_path, hidden_size=10, max_position_embeddings=700, num_hidden_layers=1)
    engine, long = odd.engine(), [np.tile(odd.rows[0], 4)[:700]]
    engine(odd.rows)
    assert worst_error(engine(long), odd.expected(long)) < 1e-5


def test_smoothing_keeps_int8_accurate_beside_huge_activations(tmp_path, monkeypatch):
    """A few values are made 200 times as large, and the weights that read them as much smaller."""
    odd = OddModel(tmp_path, num_hidden_layers=1)
    layer = odd.model.encoder.layer[0]
    with torch.no_grad():
        layer.attention.self.value.weight[::40] *= 200
        layer.attention.self.value.bias[::40] *= 200
        layer.attention.output.dense.weight[:, ::40] /= 200
    expected = odd.expected()
    assert relative_error(odd.engine("int8")(odd.rows).numpy(), expected) < 0.04

    def unsmoothed(model, linears, tokenizer):
        largest = [each.weight.detach().abs().amax(0) for each in linears]
        return [(0 * values, values) for values in largest]

    monkeypatch.setattr(int8_ranges, "_means_and_spreads", unsmoothed)
    assert relative_error(odd.engine("int8")(odd.rows).numpy(), expected) > 0.2


def test_pruned_weights_give_no_nan_in_int8(odd):
    pruned = copy.copy(odd)
    pruned.model = copy.deepcopy(odd.model)
    with torch.no_grad():
        layer = pruned.model.encoder.layer[0]
        layer.intermediate.dense.weight[:140] = layer.intermediate.dense.bias[:140] = 0
        layer.attention.output.dense.weight[:] = 0
    assert worst_error(pruned.engine("int8")(odd.rows), pruned.expected()) < MOST_ERROR["int8"]


@pytest.mark.parametrize("dtype", MOST_ERROR)
@pytest.mark.parametrize("module", ["attention.self.key", "intermediate.dense", "output.dense"])
def test_a_weight_that_is_not_a_number_shows_in_the_output(odd, dtype, module):
    broken = copy.copy(odd)
    broken.model = copy.deepcopy(odd.model)
    broken.model.encoder.layer[0].get_submodule(module).weight.data[3, 4] = torch.nan
    assert broken.engine(dtype)(odd.rows[2:4]).isnan().any(1).all()


@pytest.mark.parametrize("row", [[5, 204], [5, 2 << 24], [5] * 204, []])
def test_a_row_that_does_not_fit_the_tables_is_refused(odd, row):
    with pytest.raises(IndexError):
        odd.engine()([odd.rows[2], np.array(row, np.int32)])


def test_auto_takes_native_and_frees_the_layers_of_torch(models):
    run = Runner(models["bert"], device="cpu")
    assert run.engine == "native"
    assert all(weight.is_meta for weight in run._model.engine.model.encoder.parameters())
    texts = [*TEXTS, (TEXTS[0], TEXTS[1])]
    plain = Runner(models["bert"], device="cpu", engine="single")
    assert worst_error(run(texts), plain(texts)) < 1e-5


def test_auto_leaves_bf16_to_a_matrix_unit(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    cases = [("bf16", "cpu"), ("int8", "cpu"), ("bf16", "cuda:1")]
    assert [registry.fastest_first(*case)[0] for case in cases] == ["packed", "native", "native"]


@pytest.mark.parametrize(
    ("family", "changes", "options", "reason"),
    [
        ("gpt2", {}, {}, "BERT-style encoders, and not gpt2"),
        ("bert", {"hidden_act": "relu"}, {}, "hidden_act: relu"),
        ("distilbert", {"activation": "relu"}, {}, "activation: relu"),
        ("bert", {"is_decoder": True}, {}, "is_decoder: True"),
        ("bert", {}, {"dtype": "fp16"}, "no fp16"),
        ("bert", {}, {"attention": "eager"}, "only fused attention"),
    ],
)
def test_what_it_cannot_run_is_refused_and_auto_goes_on(tmp_path, family, changes, options, reason):
    folder = save_model(tmp_path, family, **changes)
    with pytest.raises(UnsupportedModelError, match=reason):
        Runner(folder, engine="native", device="cpu", **options)
    assert Runner(folder, device="cpu", **options).engine in ("packed", "sorted")


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        ("no-such-compiler", "no-such-compiler. is not there. To install one"),
        ("false", "false. lacks OpenMP"),
        ("cc -Dsums=+", "does not compile.*error"),
    ],
)
def test_without_a_working_compiler_it_says_why(models, uncached, monkeypatch, compiler, reason):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(UnsupportedModelError, match=reason):
        Runner(models["bert"], engine="native", device="cpu")
    assert Runner(models["bert"], device="cpu").engine == "packed"


@pytest.mark.slow
def test_it_compiles_once_for_each_processor_and_needs_no_home(
    odd, uncached, monkeypatch, tmp_path
):
    expected, built, build = odd.expected(), [], building.build
    monkeypatch.setattr(building, "build", lambda *given: (built.append(1), build(*given)))

    def builds_after_a_run(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        assert worst_error(odd.engine()(odd.rows), expected) < 1e-5
        return len(built)

    assert [builds_after_a_run(tmp_path / "a cache") for _ in range(2)] == [1, 1]
    with monkeypatch.context() as without_compiler:
        without_compiler.setenv("PATH", "")
        assert builds_after_a_run(tmp_path / "a cache") == 1
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "another"})
    assert builds_after_a_run(tmp_path / "a cache") == 2
    (tmp_path / "a file").touch()
    assert builds_after_a_run(tmp_path / "a file") == 3
    assert len(list((tmp_path / "a cache/transformerbench").iterdir())) == 2


@pytest.mark.slow
def test_int8_keeps_a_real_encoders_vectors():
    table = shared("tables/sentiment_sentences.csv")
    texts = read_examples(table, ReadOptions(["text"]))[0].texts[::30]
    given = {"model": "sentence-transformers/all-MiniLM-L6-v2", "task": "embeddings"}
    plain = Runner(**given, device="cpu", engine="sorted")(texts)
    assert relative_error(Runner(**given, device="cpu", engine="native")(texts), plain) < 1e-5
    found = cosines(Runner(**given, device="cpu", engine="native", dtype="int8")(texts), plain)
    assert found.mean() > 0.997
    assert found.min() > 0.99

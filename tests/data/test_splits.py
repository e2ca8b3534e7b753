from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from transformerbench.data import splits as splitting
from transformerbench.data.classes import ClassSize, check_classes, label_trouble, quotas
from transformerbench.data.examples import Examples
from transformerbench.data.tokens import Tokens, save_tokens
from transformerbench.errors import UserError


def split_folds(examples, *how, **more):
    strata = {i: "ab".index(label) for i, label in enumerate(examples.labels) if label}
    return splitting.split_folds(examples, strata, *how, **more)


SKEWED = Examples([f"text {i}" for i in range(100)], ["a"] * 60 + ["b"] * 30 + [None] * 10)


def test_folds_are_stratified_and_leave_out_unlabelled_rows():
    for split in split_folds(SKEWED, 3, None, seed=0):
        assert Counter(SKEWED.labels[i] for i in split.held_out) == {"a": 20, "b": 10}
        assert sorted(split.train + split.held_out) == list(range(90))


def test_a_sample_keeps_the_balance_of_classes():
    for split in split_folds(SKEWED, 2, 30, seed=0):
        assert Counter(SKEWED.labels[i] for i in split.held_out) == {"a": 10, "b": 5}


def test_rows_of_a_group_stay_together_with_their_copies_in_other_groups():
    texts = [f"text {i}" for i in range(58)] + ["TEXT 0", "text 3"]
    groups = [f"g{i // 3}" if i < 54 else None for i in range(58)] + ["g5", None]
    splits = split_folds(Examples(texts, ["a", "b"] * 30, groups), 4, None, 0)
    fold_of = {row: number for number, split in enumerate(splits) for row in split.held_out}
    for together in [
        [0, 1, 2, 15, 16, 17, 58],
        [3, 4, 5, 59],
        *(range(i, i + 3) for i in range(0, 54, 3)),
    ]:
        assert len({fold_of[row] for row in together}) == 1
    assert Counter(size for split in splits for size in Counter(split.clusters).values()) == {
        7: 1,
        4: 1,
        3: 15,
        1: 4,
    }


@pytest.mark.parametrize(
    ("groups", "message"), [("gggg", "too few unrelated groups"), ("ghgh", "one class")]
)
def test_groups_that_leave_no_fair_folds_are_refused(groups, message):
    with pytest.raises(UserError, match=message):
        split_folds(Examples(list("wxyz"), list("abab"), list(groups)), 2, None, 0)


def test_folds_follow_the_seed():
    assert split_folds(SKEWED, 3, None, 1) == split_folds(SKEWED, 3, None, 1)
    assert split_folds(SKEWED, 3, None, 1) != split_folds(SKEWED, 3, None, 2)


@given(
    st.lists(st.tuples(st.integers(0, 19), st.sampled_from("ab"), st.booleans()), max_size=60),
    st.integers(2, 5),
    st.integers(0, 99),
)
def test_equal_texts_stay_together_and_every_row_is_held_out_once(extra, folds, seed):
    rows = [(number, "ab"[number % 2], False) for number in range(20)] + extra
    texts = [f"TEXT  {number}" if shouted else f"text {number}" for number, _, shouted in rows]
    splits = split_folds(Examples(texts, [label for _, label, _ in rows]), folds, None, seed)
    for split in splits:
        assert not {rows[i][0] for i in split.train} & {rows[i][0] for i in split.held_out}
    assert sorted(i for split in splits for i in split.held_out) == list(range(len(rows)))


def test_quotas_go_to_the_largest_remainders():
    sizes = {"a": 50, "b": 33, "c": 17}
    assert quotas(sizes, 10) == {"a": 5, "b": 3, "c": 2}
    assert quotas(sizes, 1000) == {"a": 50, "b": 33, "c": 17}


@pytest.mark.parametrize(
    ("sizes", "max_rows", "message"),
    [
        ({"a": (9, 9)}, None, "only 'a'"),
        ({"a": (9, 9), "b": (9, 2)}, None, "such as 'b'"),
        ({f"{i / 7:.2f}": (1, 1) for i in range(8)}, None, "continuous numbers"),
        ({f"{i / 7:.2f}": (9, 9) for i in range(30)}, None, "continuous numbers"),
        ({str(i * 37): (1, 1) for i in range(30)}, None, "30 values from 0 to 1073"),
        ({"a": (90, 90), "b": (10, 10)}, 10, "holds 1 of class 'b'"),
    ],
)
def test_classes_that_cannot_fill_the_folds_are_explained(sizes, max_rows, message):
    with pytest.raises(UserError, match=message):
        check_classes({label: ClassSize(*size) for label, size in sizes.items()}, 3, max_rows)


def test_a_small_class_gets_a_row_for_each_fold_of_a_sample():
    assert quotas({"a": 9000, "b": 993, "c": 6, "d": 1}, 100, 5) == {
        "a": 84,
        "b": 10,
        "c": 5,
        "d": 1,
    }


def test_a_few_rare_classes_stop_nothing_and_no_advice_goes_below_two_folds():
    check_classes({"a": ClassSize(50, 50), "b": ClassSize(50, 50), "c": ClassSize(1, 1)}, 5, None)
    for texts, advice in ((1, "label more rows.$"), (3, "`folds: 3` would also do")):
        with pytest.raises(UserError, match=advice):
            check_classes({"a": ClassSize(50, 50), "b": ClassSize(texts, texts)}, 5, None)


def test_a_pair_and_its_mirror_image_stay_in_one_fold():
    pairs = [(f"one {i}", f"other {i}") for i in range(20)]
    texts = pairs + [(second.upper(), first) for first, second in pairs]
    for split in split_folds(Examples(texts, ["a", "b"] * 20), 4, None, 0):
        assert [i + 20 for i in split.held_out[:5]] == split.held_out[5:]


def test_ratings_and_numbered_classes_are_not_taken_for_continuous_numbers():
    assert label_trouble({f"{halves / 2}": 3 for halves in range(21)}) is None
    assert label_trouble({str(number): 5 for number in range(150)}) is None


def test_tokens_that_are_stored_in_chunks_come_back_whole(tmp_path):
    parts = [([1, 2, 3], [1, 2]), ([4, 5, 6, 7], [4])]
    save_tokens((Tokens(*map(np.array, part)) for part in parts), tmp_path / "tokens")
    rows = Tokens.load(tmp_path / "tokens").sample(None, 0)
    assert [row.tolist() for row in rows] == [[1], [2, 3], [4, 5, 6, 7]]


def test_a_sample_of_rows_is_seeded_spread_out_and_in_file_order():
    tokens = Tokens(np.arange(1000, dtype=np.int32), np.ones(1000, np.int32))
    first, again, other = ([int(r[0]) for r in tokens.sample(50, seed)] for seed in (0, 0, 1))
    assert first == again == sorted(set(first)) != other
    assert (len(first), first[-1] > 500) == (50, True)
    assert len(tokens.sample(5000, 0)) == len(tokens.sample(None, 0)) == 1000

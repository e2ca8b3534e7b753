"""Describing and cleaning texts."""

import json

import pytest

from tiny import shared
from transformerbench.data import describing
from transformerbench.data.cleaning import cleaner
from transformerbench.data.describing import Sample, describe
from transformerbench.data.preparing import read_examples
from transformerbench.data.reading import ReadOptions
from transformerbench.errors import UserError
from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.study.loading import load_dataset, load_study

ENGLISH = "The battery died after a week, and the shop won't replace the battery."
TAGALOG = "Ang mga bata ay masayang naglalaro sa labas ng bahay."


def cleaned(text, **settings):
    return cleaner(load_dataset({"path": "t", "clean": settings}).cleaning())(text)


def test_lengths_languages_and_words_are_counted(monkeypatch):
    monkeypatch.setattr(describing, "PIECES_AT_ONCE", 5)
    described = describe(
        [ENGLISH, ENGLISH, TAGALOG, "12 https://x.org/a"], extra_stopwords=["Shop"]
    )
    assert described.lengths == {2: 1, 10: 1, 13: 2}
    assert described.languages == {"English": 2, "Tagalog": 1, "undetermined": 1}
    assert list(described.words.items())[:4] == [
        ("battery", 4),
        ("died", 2),
        ("week", 2),
        ("replace", 2),
    ]
    assert not {"ang", "mga", "the", "won't", "shop", "12", "https"} & set(described.words)
    assert (described.stopwords, described.unspaced) == (["English", "Tagalog"], False)


def test_hindi_words_stay_whole_and_chinese_is_known_to_lack_spaces():
    described = describe(["यह किताब बहुत अच्छी है।", "这个产品的质量很好。"])
    assert (described.words["किताब"], described.unspaced) == (1, True)


def test_emoji_markup_and_addresses_are_no_words():
    assert describe(["❤️love<br /> ❤️ www.x.org see:https://x.org"]).words == {"love": 1}


def test_the_sample_for_languages_spans_a_sorted_file():
    sample = Sample()
    for text in ["first"] * 15_000 + ["last"] * 5000:
        sample.add(text)
    assert (len(sample.texts), sample.texts.count("last")) == (2000, pytest.approx(500, abs=60))


def test_fake_news_filipino_has_its_published_commonest_words():
    examples, _ = read_examples(shared("tables/fake_news_filipino.csv"), ReadOptions(["article"]))
    described = describe(examples.texts)
    published = {"si": 5267, "naman": 2478, "kay": 2226, "ayon": 1733, "lang": 1650}
    published |= {"duterte": 1605, "daw": 1571, "noong": 1541, "rin": 1279, "nang": 1249}
    assert list(described.words)[:10] == list(published)
    assert {word: described.words[word] for word in published} == pytest.approx(published, abs=5)
    assert next(iter(described.languages)) == "Tagalog"


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("ÉCOLE Привет", {"lowercase": True}, "école привет"),
        ("Don't,stop! «Niño» $5 🙂", {"remove_punctuation": True}, "Dont stop Niño 5 🙂"),
        (
            "हिंदी। 中文，很好。 می\u200cروم؟",
            {"remove_punctuation": True},
            "हिंदी 中文 很好 می\u200cروم",
        ),
        ("The bata ay good", {"stopwords": ["English", "filipino"]}, "bata good"),
        ("It won’t fit, sir", {"stopwords": "en", "remove_punctuation": True}, "fit sir"),
        ("Daw, si Ana", {"extra_stopwords": ["daw", "SI"]}, ", Ana"),
        ("C'est l'homme", {"stopwords": "french", "remove_punctuation": True}, "l homme"),
        ("İçin ev", {"stopwords": "turkish"}, "ev"),
        ("Running dogs.", {"stem": "english"}, "run dog."),
        ("Mice ran", {"lemmatize": "english"}, "mouse run"),
        ("kumain", {"lemmatize": "tagalog"}, "kain"),
    ],
)
def test_cleaning_does_what_is_asked_and_no_more(text, settings, expected):
    assert cleaned(text, **settings) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stem": "tagalog"}, "no stemmer for Tagalog. Use `lemmatize`"),
        ({"lemmatize": "zulu"}, "no lemmas for Zulu. Leave"),
        ({"stopwords": ["cebuano"]}, "Cebuano has no list"),
        ({"stopwords": ["chinese"]}, "no space between words"),
        ({"stopwords": ["englsh"]}, "Did you mean 'English'"),
        ({"extra_stopwords": "si, daw"}, "not one word"),
        ({"stem": "en", "lemmatize": "en"}, "Keep one"),
        ({"lowercas": True}, "Did you mean 'lowercase'"),
    ],
)
def test_cleaning_that_cannot_be_done_is_explained(here, settings, message):
    study = {"models": ["m"], "datasets": [{"path": "t", "clean": settings}]}
    (here / "config.yaml").write_text(json.dumps(study))
    with pytest.raises(UserError, match=message):
        load_study(STUDY_SCHEMA)

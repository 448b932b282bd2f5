import random
from pathlib import Path

import pytest

from harken.models.description import TrainingInputs
from harken.shards.index import Entry, Shard, ShardFile
from harken.training import auto_settings
from harken.training.config import Recipe
from harken.training.corpora import Split, hold_out

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def split_of(folder, texts, seconds, rate=16000, speakers=1):
    entries = [
        Entry(str(n), text, f"s{n % speakers}", seconds, rate, 0, 0, f"{n:x}")
        for n, text in enumerate(texts)
    ]
    shard = Shard.summarise(ShardFile("a.tar", 0, ""), str(folder / "a.jsonl"), entries)
    shard.write_table(entries)
    return Split("test", [[shard]])


def choose(recipe, split):
    def texts():
        return (entry.text for entry in split.entries())

    return auto_settings.choose(
        recipe, split, TrainingInputs(texts, texts, None, None, None, Path())
    )


def prose(count, words):
    draw = random.Random(0)
    return [
        " ".join("".join(draw.sample("abcdefghijklm", 4)) for _ in range(words))
        for _ in range(count)
    ]


def test_short_telephone_digits_get_words_their_own_rate_and_many_epochs(tmp_path):
    config, tokenizer = choose(Recipe.load("u2-small"), split_of(tmp_path, DIGITS * 50, 0.25, 8000))
    assert (config.features.sample_frequency, tokenizer.units) == (8000, "words")
    assert config.train.epochs * 125 / config.data.batch_seconds > 2500
    assert config.train.warmup_steps < 500


@pytest.mark.parametrize(("words", "factor"), [(50, 4), (100, 2)])
def test_long_prose_gets_characters_and_a_frame_rate_that_holds_them(tmp_path, words, factor):
    config, tokenizer = choose(
        Recipe.load("u2-small"), split_of(tmp_path, prose(90, words), 20, 44100)
    )
    assert (config.features.sample_frequency, tokenizer.units) == (16000, "characters")
    assert config.model.encoder.subsampling.factor == factor
    assert config.data.batch_seconds >= 20


def test_what_the_user_gives_is_not_chosen(tmp_path):
    recipe = Recipe.load("u2-small", ["data.units=sentencepiece", "train.epochs=3"])
    config, tokenizer = choose(recipe, split_of(tmp_path, DIGITS * 50, 1))
    assert (tokenizer.units, config.train.epochs) == ("sentencepiece", 3)


@pytest.mark.parametrize(("speakers", "shared"), [(40, False), (3, True)])
def test_the_dev_set_is_whole_speakers_where_there_are_enough(tmp_path, speakers, shared):
    train, dev = (
        list(part.entries())
        for part in hold_out(split_of(tmp_path, DIGITS * 40, 1, speakers=speakers))
    )
    assert (len(dev), len({entry.id for entry in train + dev}), len(train)) == (20, 400, 380)
    assert bool({entry.speaker for entry in train} & {entry.speaker for entry in dev}) == shared

"""From transcripts and a lexicon to the files of a model, and from those to its decoding graph."""

import itertools
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from harken.errors import ConfigError, DataError
from harken.graphs.chain import PhoneModel, Pronunciations
from harken.models.description import Sources
from harken.models.folder import ModelSpec
from harken.search import DecodeOptions
from harken.search.graph import DecodingGraph
from harken.text import Tokenizer, estimate_ngrams, read_arpa, write_arpa
from harken.text.lexicon import Lexicon, read_lexicon
from harken.text.phrases import usable
from harken.text.tokenizer import SPECIAL_TOKENS
from harken.text.vocabulary import count_words

log = logging.getLogger(__name__)

FILES = PHONES, NGRAMS = "phones.json", "words.arpa.gz"
_SILENCE = "SIL"
_MOST_TRANSCRIPTS, _MOST_PHONES, _SHOWN_WORDS = 30_000, 1000, 20


def make_tokenizer(sources: Sources) -> Tokenizer:
    """The lexicon's words; without one, the texts' own, each spelt with its letters.

    A model to start from keeps its words and its phones.
    """
    if sources.graph:
        raise ConfigError("data.graph is for training on alignments. Give data.alignments too.")
    words, start = count_words(sources.texts()), sources.start
    lexicon = dict(start.tokenizer.lexicon or {}) if start else {}
    if sources.lexicon:
        lexicon |= read_lexicon(Path(sources.lexicon))
    elif _is_spelt(lexicon):
        letters = set("".join([*words, *lexicon]))
        every = words + count_words(sources.dev_texts())
        lexicon |= {word: {tuple(word): 0} for word in every if letters.issuperset(word)}
    if start:
        phones = set(PhoneModel.load(start.file(PHONES)).phones)
        kept = {
            word: {each: cost for each, cost in own.items() if phones.issuperset(each)}
            for word, own in lexicon.items()
        }
        lexicon = {word: own for word, own in kept.items() if own}
    _name_missing(words, lexicon, sources)
    known = sorted(lexicon.keys() - SPECIAL_TOKENS)
    return Tokenizer("words", [*SPECIAL_TOKENS, *known], lexicon=lexicon)


def _is_spelt(lexicon: Mapping[str, Any]) -> bool:
    return all(list(own) == [tuple(word)] for word, own in lexicon.items())


def _name_missing(words: Counter[str], lexicon: Lexicon, sources: Sources) -> None:
    if not (missing := Counter({word: words[word] for word in words if word not in lexicon})):
        return
    listed = ", ".join(f"{word!r} ({count:,})" for word, count in missing.most_common(_SHOWN_WORDS))
    name = sources.lexicon or "The lexicon"
    remedy = "Check that both have the same case and punctuation."
    if sources.start:
        name += ", in the phones of --init,"
        remedy += " For other phones, set train.init=encoder."
    message = f"{name} lacks {len(missing):,} of the transcripts' words: {listed}"
    message += ", and more." if len(missing) > _SHOWN_WORDS else "."
    if 2 * missing.total() > words.total():
        raise DataError(f"{message} {remedy}")
    log.warning("%s Utterances with them are skipped.", message)


def numbered(lexicon: Lexicon, phones: list[str]) -> dict[str, Pronunciations]:
    """Without the pronunciations, and the words, that have other phones."""
    ids = {phone: id for id, phone in enumerate(phones)}
    spellings = {
        word: {
            tuple(ids[phone] for phone in each): own[each]
            for each in own
            if ids.keys() >= set(each)
        }
        for word, own in lexicon.items()
    }
    return {word: own for word, own in spellings.items() if own}


def make_files(
    sources: Sources,
    tokenizer: Tokenizer,
    folder: Path,
    phone_order: int,
    least_count: float,
    word_order: int,
) -> None:
    lexicon = tokenizer.lexicon or {}
    used = {phone for own in lexicon.values() for each in own for phone in each}
    earlier = PhoneModel.load(sources.start.file(PHONES)) if sources.start else None
    phones = earlier.phones if earlier else [_SILENCE, *sorted(used - {_SILENCE})]
    if len(phones) > _MOST_PHONES:
        raise DataError(
            f"The words have {len(phones):,} different phones or letters, and the limit is "
            f"{_MOST_PHONES:,}. Give a data.lexicon with fewer."
        )
    spellings = numbered(lexicon, phones)
    texts = [text for text in sources.texts() if spellings.keys() >= set(text.split())]
    if not texts:
        raise DataError("Every transcript has a word that the lexicon lacks. Add those words.")
    some = itertools.islice(texts, 0, None, -(-len(texts) // _MOST_TRANSCRIPTS))
    transcripts = ([spellings[word] for word in text.split()] for text in some)
    model = PhoneModel.estimate(phones, transcripts, phone_order, least_count)
    if earlier:
        model = replace(model, sounds=earlier.sounds)
    model.save(folder / PHONES)
    write_arpa(estimate_ngrams(texts, word_order), folder / NGRAMS)
    log.info("%d phones, with %d outputs", len(phones), model.num_pdfs)


def decoding_graph(spec: ModelSpec, options: DecodeOptions) -> DecodingGraph:
    """A model that was trained on letters spells any word that its lexicon lacks."""
    path = Path(options.lm) if options.lm else spec.file(NGRAMS)
    if path.is_dir():
        raise ConfigError("A graph needs an ARPA file as --lm. `harken lm` makes one.")
    phones, ngrams = PhoneModel.load(spec.file(PHONES)), read_arpa(path)
    lexicon: Mapping = spec.tokenizer.lexicon or {}
    fault = "have no pronunciation"
    if _is_spelt(lexicon):
        lexicon = {word: {tuple(word): 0} for word in ngrams.real_words}
        fault = "have letters that training never met"
    if options.lexicon:
        added = read_lexicon(Path(options.lexicon))
        usable(
            list(added),
            numbered(added, phones.phones).__contains__,
            options.lexicon,
            "have phones that the model lacks",
        )
        lexicon = {**lexicon, **added}
    spellings = numbered(
        {word: lexicon[word] for word in ngrams.real_words if word in lexicon}, phones.phones
    )
    kept = usable(ngrams.real_words, spellings.__contains__, str(path), fault)
    return phones.decoding_graph(ngrams, {word: spellings[word] for word in kept})

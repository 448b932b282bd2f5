"""Flat-start training's files, made from transcripts and a lexicon, and the graphs they give."""

import itertools
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from harken import files
from harken.errors import ConfigError, DataError
from harken.graphs.building import GraphBuilder
from harken.graphs.chain import PhoneModel
from harken.graphs.phones import (
    GARBAGE,
    SILENCE_NAME,
    PhoneSpeller,
    Pronouncer,
    is_graphemic,
    with_phone_ids,
    within_phones,
)
from harken.models.description import ModelSpec, TrainingInputs
from harken.search import DecodeOptions
from harken.text import Tokenizer, estimate_ngrams, write_arpa
from harken.text.lexicon import Lexicon, in_case_of, read_lexicon, unstressed
from harken.text.tokenizer import SPECIAL_TOKENS
from harken.text.vocabulary import count_words

log = logging.getLogger(__name__)

FILES = PHONES, NGRAMS = "phones.json", "words.arpa.gz"
GUESSED = "guessed-lexicon.txt"  # in the run's folder
_MAX_TRANSCRIPTS, _MAX_PHONES, _SHOWN_WORDS = 30_000, 1000, 8


def make_tokenizer(sources: TrainingInputs) -> Tokenizer:
    """Make tokens of the lexicon's and the texts' words. Without a lexicon, letters are the phones.

    A model to start from keeps its words and its phones.
    """
    if sources.graph:
        raise ConfigError("data.graph is for training on alignments. Give data.alignments too.")
    words, start = count_words(sources.texts()), sources.start
    phones = set(PhoneModel.load(start.file(PHONES)).phones) if start else set()

    def in_known_phones(lexicon: Lexicon) -> Lexicon:
        return within_phones(lexicon, phones) if start else lexicon

    lexicon = dict(start.tokenizer.lexicon or {}) if start else {}
    if sources.lexicon:
        lexicon |= in_case_of(words, unstressed(read_lexicon(Path(sources.lexicon)), phones))
    elif is_graphemic(lexicon):
        letters = set("".join([*words, *lexicon]))
        all_words = words + count_words(sources.dev_texts())
        lexicon |= {word: {tuple(word): 0} for word in all_words if letters.issuperset(word)}
    lexicon = in_known_phones(lexicon)
    pronouncer = Pronouncer(lexicon)
    looked_up = {word: pronouncer.look_up(word) for word in words if word not in lexicon}
    listed = lexicon | in_known_phones({word: prons for word, prons in looked_up.items() if prons})
    missing = Counter({word: words[word] for word in words if word not in listed})
    _check_coverage(missing, words.total(), sources)
    guessed = {word: pronouncer.guess(word) or {(GARBAGE,): 0} for word, _ in missing.most_common()}
    guessed = in_known_phones(guessed)
    _report(missing, guessed, sources)
    lexicon = listed | guessed
    known = sorted(lexicon.keys() - SPECIAL_TOKENS)
    return Tokenizer("words", [*SPECIAL_TOKENS, *known], lexicon=lexicon)


def _examples(words: Counter[str]) -> str:
    return ", ".join(f"{word!r} ({count:,})" for word, count in words.most_common(_SHOWN_WORDS))


def _check_coverage(missing: Counter[str], total: int, sources: TrainingInputs) -> None:
    if 2 * missing.total() <= total:
        return
    name, remedy = sources.lexicon or "The lexicon", "Give one for this language and spelling."
    if sources.start:
        name += ", in the phones of --init,"
        remedy += " For other phones, set train.init=encoder."
    raise DataError(
        f"{name} lacks {missing.total() / total:.0%} of the transcripts' words, such as "
        f"{_examples(missing)}, so it seems to be the wrong lexicon. {remedy}"
    )


def _report(missing: Counter[str], guessed: Lexicon, sources: TrainingInputs) -> None:
    path = sources.folder / GUESSED
    path.unlink(missing_ok=True)
    if guessed:
        lines = (f"{word} {' '.join(pron)}\n" for word in guessed for pron in guessed[word])
        files.write_text(path, "".join(lines))
        garbage = sum((GARBAGE,) in prons for prons in guessed.values())
        log.info(
            "The lexicon lacks %d of the transcripts' words, such as %s. %d got a pronunciation "
            "that was learnt from it, and %d the garbage phone %s. All are listed in %s.",
            *(len(missing), _examples(missing), len(guessed) - garbage, garbage, GARBAGE, path),
        )
    if lost := Counter({word: missing[word] for word in missing if word not in guessed}):
        log.warning(
            "The phones of --init cannot say %d words, such as %s. Their utterances are skipped.",
            *(len(lost), _examples(lost)),
        )


def make_files(
    sources: TrainingInputs,
    tokenizer: Tokenizer,
    phone_order: int,
    min_count: float,
    word_order: int,
) -> None:
    lexicon = tokenizer.lexicon or {}
    used = {phone for prons in lexicon.values() for pron in prons for phone in pron}
    initial = PhoneModel.load(sources.start.file(PHONES)) if sources.start else None
    phones = initial.phones if initial else [SILENCE_NAME, *sorted(used - {SILENCE_NAME})]
    if len(phones) > _MAX_PHONES:
        raise DataError(
            f"The words have {len(phones):,} different phones or letters, and the limit is "
            f"{_MAX_PHONES:,}. Give a data.lexicon with fewer."
        )
    spellings = with_phone_ids(lexicon, phones)
    texts = [text for text in sources.texts() if spellings.keys() >= set(text.split())]
    if not texts:
        raise DataError("Every transcript has a word that the lexicon lacks. Add those words.")
    sample = itertools.islice(texts, 0, None, -(-len(texts) // _MAX_TRANSCRIPTS))
    transcripts = ([spellings[word] for word in text.split()] for text in sample)
    model = PhoneModel.estimate(phones, transcripts, phone_order, min_count)
    if initial:
        model = replace(model, biphones=initial.biphones)
    model.save(sources.folder / PHONES)
    write_arpa(estimate_ngrams(texts, word_order), sources.folder / NGRAMS)
    log.info("%d phones, with %d outputs", len(phones), model.num_pdfs)


def graphs(spec: ModelSpec, options: DecodeOptions) -> GraphBuilder:
    added = Path(options.lexicon) if options.lexicon else None
    speller = PhoneSpeller(PhoneModel.load(spec.file(PHONES)), spec.tokenizer.lexicon or {}, added)
    return GraphBuilder(speller, Path(options.lm) if options.lm else spec.file(NGRAMS))

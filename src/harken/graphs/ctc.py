"""A decoding graph for a CTC model (the TLG of Miao and others, 2015)."""

from pathlib import Path

import numpy as np

from harken.graphs.operations import compose, from_rows
from harken.graphs.words import Pause, Spellings, columns_and_roles, unit_label, word_graph
from harken.kaldi.fst import Fst
from harken.kaldi.mapped_fst import map_fst
from harken.search.graph import PAUSE, DecodingGraph
from harken.search.interfaces import BLANK_ID
from harken.text import Tokenizer, read_arpa
from harken.text.lexicon import read_lexicon
from harken.text.phrases import usable
from harken.text.tokenizer import SPACE

# The exact rule for repeats takes an arc for each pair of labels.
MOST_EXACT_LABELS = 500


def ctc_graph(tokenizer: Tokenizer, lm: Path, lexicon: Path | None = None) -> DecodingGraph:
    """Without a lexicon, the tokenizer spells each word of the ARPA model."""
    model = read_arpa(lm)
    spellings = _spellings(model.real_words, tokenizer, lm, lexicon)
    space = tokenizer.ids.get(SPACE)
    words = word_graph(model, spellings, len(tokenizer), Pause(space) if space else None)
    labels = np.setdiff1d(words.arcs["ilabel"], [0])
    columns, roles = columns_and_roles(len(tokenizer))
    roles[np.isin(columns, [BLANK_ID, space or BLANK_ID])] = PAUSE
    return DecodingGraph(
        map_fst(compose(topology(labels), words)), columns, roles, ["", *model.words]
    )


def _spellings(words: list[str], tokenizer: Tokenizer, lm: Path, path: Path | None) -> Spellings:
    if not path:
        kept = usable(words, tokenizer.can_spell, str(lm))
        return {word: {tuple(tokenizer.encode(word)): 0} for word in kept}
    lexicon, ids = read_lexicon(path), tokenizer.ids
    units = sorted({unit for own in lexicon.values() for units in own for unit in units})
    known = set(usable(units, ids.__contains__, str(path), "are no tokens of the model"))
    spellings = {
        word: {
            tuple(map(ids.__getitem__, units)): own[units] for units in own if known >= set(units)
        }
        for word, own in lexicon.items()
    }
    fault = f"have no pronunciation in {path} that the model's tokens can give"
    kept = usable(words, lambda word: bool(spellings.get(word)), str(lm), fault)
    return {word: spellings[word] for word in kept}


def topology(labels: np.ndarray) -> Fst:
    """From frames to these labels. State 0 follows a blank, and each token has one of its own.

    With too many labels for the exact rule, a token may follow itself without a blank.
    """
    tokens, own_states = np.unique((labels - 1) // 2, return_inverse=True)
    entries = list(zip(labels.tolist(), (own_states + 1).tolist(), strict=True))
    blank, is_exact = unit_label(BLANK_ID, False), len(labels) <= MOST_EXACT_LABELS
    rows = [(0, blank, 0, 0, 0), *((0, label, label, 0, target) for label, target in entries)]
    for state, token in enumerate(tokens.tolist(), 1):
        rows += [(state, unit_label(token, False), 0, 0, state), (state, blank * is_exact, 0, 0, 0)]
        if is_exact:
            rows += [(state, label, label, 0, to) for label, to in entries if to != state]
    return from_rows(np.where(is_exact | (np.arange(len(tokens) + 1) == 0), 0, np.inf), rows)

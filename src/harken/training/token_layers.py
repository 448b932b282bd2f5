"""Fitting a trained model's tokens, and the layers that have a row for each, to a new text."""

import logging
from collections import Counter

from torch import Tensor, nn

from harken.errors import ConfigError
from harken.models.network import Network
from harken.text import Tokenizer
from harken.text.tokenizer import SPACE
from harken.text.vocabulary import build_tokenizer

log = logging.getLogger(__name__)

_MOST_NEW_SHARE = 0.25  # of the text's characters; beyond it the old tokens are of little use
_SHOWN_TOKENS = 8


def fit_tokens(
    old: Tokenizer,
    words: Counter[str],
    has_spaces: bool,
    name: object,
    may_change: bool,
    pieces: int | None,
) -> Tokenizer:
    """`old` if it covers the words; else with more tokens, or a new one of the same units."""
    if may_change and (recased := _in_the_case_of(words, old)):
        log.info("The tokens of %s take the case of the training text", name)
        old = recased
    lacking = _lacking(old, words)
    if has_spaces and old.units == "characters" and SPACE not in old.ids:
        lacking[SPACE] = 1
    if not lacking:
        return old
    shown = ", ".join(f"{each!r} ({n:,})" for each, n in lacking.most_common(_SHOWN_TOKENS))
    fault = f"it lacks {len(lacking):,} of the training text's tokens, such as {shown}"
    if not may_change:
        raise ConfigError(
            f"{name} has another vocabulary: {fault}. Set train.init=adapt to add them, or "
            "train.init=encoder to start all but the encoder afresh."
        )
    new_letters = sum(count * len(token) for token, count in lacking.items())
    if new_letters <= _MOST_NEW_SHARE * sum(len(word) * count for word, count in words.items()):
        log.info("The token layers of %s grow: %s.", name, fault)
        return old.with_tokens(sorted(lacking))
    new = build_tokenizer(words, old.units, pieces)
    kept = sum(row is not None for row in old_rows(old, new))
    message = "The token layers of %s restart: %s. %d of its %d tokens stay, and %d are new."
    log.warning(message, name, fault, kept, len(old), len(new) - kept)
    return new


def _lacking(tokenizer: Tokenizer, words: Counter[str]) -> Counter[str]:
    lacking = Counter[str]()
    for word, count in words.items():
        for token in tokenizer.split(word):
            lacking[token] += count * (token not in tokenizer.ids)
    return +lacking


def _in_the_case_of(words: Counter[str], old: Tokenizer) -> Tokenizer | None:
    """For a model of one case, if most of the text is in the other. Pieces cannot be renamed."""
    for change in (str.lower, str.upper) if old.units in ("characters", "words") else ():
        tokens = [
            token if token[:1] + token[-1:] == "<>" else change(token) for token in old.tokens
        ]
        new = Tokenizer(old.units, tokens)
        if (
            len(set(tokens)) == len(tokens)
            and _lacking(new, words).total() < _lacking(old, words).total()
        ):
            return new
    return None


def old_rows(old: Tokenizer, new: Tokenizer) -> list[int | None]:
    """For each new token, the id of the same old one, or else of one that differs in case."""
    exact = {token: id for id, token in enumerate(old.tokens)}
    alike = {token.lower(): id for token, id in exact.items()}
    return [exact.get(token, alike.get(token.lower())) for token in new.tokens]


def carried_over(source: Network, target: Network, rows: list[int | None]) -> dict[str, Tensor]:
    """The source's weights, with the target's own for the tokens that have no old row."""
    weights, outputs = source.state_dict(), target.output_layers()
    pairs = [(new, old) for new, old in enumerate(rows) if old is not None]
    places, old_places = map(list, zip(*pairs, strict=True))
    for prefix, layer in target.named_modules():
        if layer in outputs or isinstance(layer, nn.Embedding):
            for name, fresh in layer.state_dict(prefix=f"{prefix}.").items():
                rows_now = fresh.detach().cpu().clone()
                if fresh.dim() == 1:  # a new token starts as rare as the old ones usually are
                    rows_now[:] = weights[name].median()
                rows_now[places] = weights[name][old_places]
                weights[name] = rows_now
    return weights

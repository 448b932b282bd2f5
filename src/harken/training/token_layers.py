"""Adapting a trained model's vocabulary, embeddings and output layers to a new text."""

import logging
from collections import Counter

from torch import Tensor, nn

from harken.errors import ConfigError
from harken.models.network import Network
from harken.text import Tokenizer
from harken.text.tokenizer import SPACE
from harken.text.vocabulary import build_tokenizer

log = logging.getLogger(__name__)

_MAX_NEW_SHARE = 0.25  # if unknown tokens are more of the text, the vocabulary is rebuilt
_SHOWN_TOKENS = 8


def fit_tokens(
    old: Tokenizer,
    words: Counter[str],
    has_spaces: bool,
    name: object,
    may_change: bool,
    pieces: int | None,
) -> Tokenizer:
    """Return `old` if it covers the words, or else an extended or a new tokenizer."""
    if may_change and (recased := _recase(words, old)):
        log.info("The tokens of %s take the case of the training text", name)
        old = recased
    missing = _missing_tokens(old, words)
    if has_spaces and old.units == "characters" and SPACE not in old.ids:
        missing[SPACE] = 1
    if not missing:
        return old
    examples = ", ".join(f"{token!r} ({n:,})" for token, n in missing.most_common(_SHOWN_TOKENS))
    fault = f"it lacks {len(missing):,} of the training text's tokens, such as {examples}"
    if not may_change:
        raise ConfigError(
            f"{name} has another vocabulary: {fault}. Set train.init=adapt to add them, or "
            "train.init=encoder to start all but the encoder afresh."
        )
    new_letters = sum(count * len(token) for token, count in missing.items())
    if new_letters <= _MAX_NEW_SHARE * sum(len(word) * count for word, count in words.items()):
        log.info("The token layers of %s grow: %s.", name, fault)
        return old.with_tokens(sorted(missing))
    new = build_tokenizer(words, old.units, pieces)
    kept = sum(id is not None for id in old_ids(old, new))
    message = "The token layers of %s restart: %s. %d of its %d tokens stay, and %d are new."
    log.warning(message, name, fault, kept, len(old), len(new) - kept)
    return new


def _missing_tokens(tokenizer: Tokenizer, words: Counter[str]) -> Counter[str]:
    missing = Counter[str]()
    for word, count in words.items():
        for token in tokenizer.split(word):
            if token not in tokenizer.ids:
                missing[token] += count
    return missing


def _recase(words: Counter[str], old: Tokenizer) -> Tokenizer | None:
    """Return `old` in lower or upper case, if that covers more of the words."""
    if old.units not in ("characters", "words"):  # subword pieces cannot be renamed
        return None
    missing = _missing_tokens(old, words).total()
    for change in (str.lower, str.upper):
        tokens = [each if each[:1] + each[-1:] == "<>" else change(each) for each in old.tokens]
        new = Tokenizer(old.units, tokens)
        if len(set(tokens)) == len(tokens) and _missing_tokens(new, words).total() < missing:
            return new
    return None


def old_ids(old: Tokenizer, new: Tokenizer) -> list[int | None]:
    """Map each new token to the id of the same old one, or else of one that differs in case."""
    exact = {token: id for id, token in enumerate(old.tokens)}
    caseless = {token.lower(): id for token, id in exact.items()}
    return [exact.get(token, caseless.get(token.lower())) for token in new.tokens]


def remap_weights(source: Network, target: Network, ids: list[int | None]) -> dict[str, Tensor]:
    """Return the source's weights for the target's tokens. New tokens keep their fresh rows."""
    weights, outputs = source.state_dict(), target.output_layers()
    pairs = [(new, old) for new, old in enumerate(ids) if old is not None]
    new_rows, old_rows = map(list, zip(*pairs, strict=True))
    for prefix, layer in target.named_modules():
        if layer in outputs or isinstance(layer, nn.Embedding):
            for name, fresh in layer.state_dict(prefix=f"{prefix}.").items():
                merged = fresh.detach().cpu().clone()
                if fresh.dim() == 1:  # a new token's bias starts at the median of the old ones
                    merged[:] = weights[name].median()
                merged[new_rows] = weights[name][old_rows]
                weights[name] = merged
    return weights

"""Mapping a hub model's letters to our tokens."""

from pathlib import Path

from harken.errors import DataError
from harken.foreign import hub
from harken.text.tokenizer import BLANK, END, SPACE, UNKNOWN

_LETTER_TOKENIZERS = (None, "Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")


def token_rows(folder: Path, size: int) -> dict[str, int | None]:
    """Return our tokens in order, each with its row of the hub's output layer if it has one."""
    stored = hub.optional_json(folder / "tokenizer_config.json")
    if (kind := stored.get("tokenizer_class")) not in _LETTER_TOKENIZERS:
        raise DataError(f"{folder}: its tokenizer is {kind}. Take a model that spells in letters.")
    names = {}
    for key, default, ours in (
        ("eos", "</s>", END),
        ("unk", "<unk>", UNKNOWN),
        ("word_delimiter", "|", SPACE),
        ("pad", "<pad>", BLANK),
    ):
        token = stored.get(f"{key}_token") or default
        names[token["content"] if isinstance(token, dict) else token] = ours
    listed = hub.optional_json(folder / "added_tokens.json") | hub.read_json(folder / "vocab.json")
    tokens = {id: token for token, id in listed.items()}
    rows: dict[str, int | None] = {BLANK: None}
    for id in range(size):
        token = tokens.get(id, f"<{id}>")
        token = names.get(token, token.lower() if stored.get("do_lower_case") else token)
        rows[token if rows.get(token) is None else f"<{id}>"] = id
    if rows[BLANK] is None:
        raise DataError(f"{folder}: vocab.json lacks the padding token, which is CTC's blank.")
    return rows | {token: rows.get(token) for token in (UNKNOWN, END)}

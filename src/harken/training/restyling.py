"""Giving a corpus's transcripts the case and punctuation of the model that a run starts from."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from harken import files
from harken.corpus.tally import Problem
from harken.corpus.utterance import Packed, Utterance
from harken.evaluation.inputs import transcribe_items
from harken.models.description import ModelSpec
from harken.recognizer import Recognizer
from harken.recognizer.recognizer import from_spec
from harken.text.normalisation import Style
from harken.text.style import Restyler
from harken.training.corpora import Split, Texts, text_key

log = logging.getLogger(__name__)

_UTTERANCES_TO_HEAR = 25


def write_restyled(
    splits: Sequence[Split], spec: ModelSpec, device: str | None, path: Path
) -> None:
    """`spec` has the run's language."""
    texts = _with_the_models_style(splits, spec, device)
    for entry in (entry for split in splits for entry in split.entries()):
        key = text_key(entry.id, entry.text)
        if spec.description.takes_adapters and not spec.tokenizer.can_spell(
            text := texts.get(key, entry.text)
        ):
            spelt = (spec.tokenizer.spelling_of(word) for word in text.split())
            pairs = zip(text.split(), spelt, strict=True)
            texts[key] = " ".join(" ".join(a if b is None else b for a, b in pairs).split())
    if texts:
        files.write_text(path, json.dumps(texts, ensure_ascii=False, indent=0))


def restyled(split: Split, path: Path) -> Split:
    return replace(split, texts=json.loads(files.read_text(path))) if path.exists() else split


def _with_the_models_style(splits: Sequence[Split], spec: ModelSpec, device: str | None) -> Texts:
    ours = Style.of(item.entry.text for item in splits[0].sample(2000))
    its_tokens = Style.of([" ".join(spec.tokenizer.spellings[1:]).replace("'", "")])
    if not any(its_tokens.beyond(ours)):
        return {}
    recognizer = from_spec(spec, device, spec.description.for_validation(spec.decode))
    theirs = Style.of(_heard(recognizer, splits[0].sample(_UTTERANCES_TO_HEAR)).values())
    if not any(lacking := theirs.beyond(ours)):
        return {}
    log.info(
        "The transcripts lack the model's %s. It will listen to their %.0f minutes to add that.",
        lacking.describe(),
        sum(split.seconds() for split in splits) / 60,
    )
    items = [item for split in splits for item in split.sample(split.tally.used)]
    heard = _heard(recognizer, items)
    restyle = Restyler(heard.values(), lacking, spec.decode.language or "en")
    keyed = {text_key(entry.id, entry.text): entry.text for _, entry in items}
    return {key: restyle(text, heard.get(key, "")) for key, text in keyed.items()}


def _heard(recognizer: Recognizer, items: Iterable[Packed]) -> Texts:
    """What cannot be read is left for training to report."""
    utterances = (Utterance(id=each.entry.id, text=each.entry.text, source=each) for each in items)
    return {
        text_key(result.key.id, result.key.text): result.transcripts[0].text
        for _, result in transcribe_items(recognizer, enumerate(utterances))
        if not isinstance(result, Problem)
    }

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

_STYLE_EXAMPLES = 25  # utterances that are transcribed to find the model's style


def write_restyled(
    splits: Sequence[Split], spec: ModelSpec, device: str | None, path: Path
) -> None:
    """Write the changed transcripts to `path`, if any. `spec` must have the run's language."""
    texts = _restyle(splits, spec, device)
    for entry in (entry for split in splits for entry in split.entries()):
        key = text_key(entry.id, entry.text)
        text = texts.get(key, entry.text)
        if spec.description.takes_adapters and not spec.tokenizer.can_spell(text):
            pairs = ((word, spec.tokenizer.spelling_of(word)) for word in text.split())
            words = (word if spelling is None else spelling for word, spelling in pairs)
            texts[key] = " ".join(" ".join(words).split())
    if texts:
        files.write_text(path, json.dumps(texts, ensure_ascii=False, indent=0))


def restyled(split: Split, path: Path) -> Split:
    return replace(split, texts=json.loads(files.read_text(path))) if path.exists() else split


def _restyle(splits: Sequence[Split], spec: ModelSpec, device: str | None) -> Texts:
    corpus_style = Style.of(item.entry.text for item in splits[0].sample(2000))
    token_style = Style.of([" ".join(spec.tokenizer.spellings[1:]).replace("'", "")])
    if not any(token_style.beyond(corpus_style)):
        return {}
    recognizer = from_spec(spec, device, spec.description.for_validation(spec.decode))
    model_style = Style.of(_transcribe(recognizer, splits[0].sample(_STYLE_EXAMPLES)).values())
    if not any(lacking := model_style.beyond(corpus_style)):
        return {}
    log.info(
        "The transcripts lack the model's %s. It will listen to their %.0f minutes to add that.",
        lacking.describe(),
        sum(split.seconds() for split in splits) / 60,
    )
    items = [item for split in splits for item in split.sample(split.tally.used)]
    hypotheses = _transcribe(recognizer, items)
    restyle = Restyler(hypotheses.values(), lacking, spec.decode.language or "en")
    references = {text_key(entry.id, entry.text): entry.text for _, entry in items}
    return {key: restyle(text, hypotheses.get(key, "")) for key, text in references.items()}


def _transcribe(recognizer: Recognizer, items: Iterable[Packed]) -> Texts:
    """Return the hypotheses by `text_key`. Training reports the unreadable utterances."""
    utterances = (Utterance(id=each.entry.id, text=each.entry.text, source=each) for each in items)
    return {
        text_key(result.key.id, result.key.text): result.transcripts[0].text
        for _, result in transcribe_items(recognizer, enumerate(utterances))
        if not isinstance(result, Problem)
    }

"""Reading the text that a language model is estimated from."""

from collections.abc import Iterator
from pathlib import Path

from harken import files
from harken.corpus.layouts import Corpus, chosen_columns, scan
from harken.corpus.utterance import Utterance
from harken.errors import DataError
from harken.text.normalisation import clean

_CORPUS_ENDINGS = (".jsonl", ".json", ".tar", ".tgz", ".parquet", ".xlsx")
_KALDI_FILES = ("utt2spk", "wav.scp")


def read_sentences(source: Corpus, allow_commands: bool = False) -> Iterator[str]:
    """The lines of a text file, or the transcripts of a corpus or of Kaldi's `text`, cleaned."""
    path, sentence = Path(source), ""
    is_text = (
        path.exists()
        and not path.is_dir()
        and not (chosen_columns.get() or {}).get(str(source))
        and not path.name.removesuffix(".gz").endswith(_CORPUS_ENDINGS)
    )
    if not is_text:
        texts = (each.text for each in scan(source, allow_commands) if isinstance(each, Utterance))
    elif path.name == "text" and any(path.with_name(name).exists() for name in _KALDI_FILES):
        texts = (words for *_, words in files.read_keyed_lines(path))
    else:
        texts = (line for _, line in files.read_lines(path))
    for sentence in filter(None, map(clean, texts)):
        yield sentence
    if not sentence:
        raise DataError(f"{source} has no words. Give a sentence on each line.")

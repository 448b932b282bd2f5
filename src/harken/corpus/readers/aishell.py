"""AISHELL-1: `wav/train/S0002/ID.wav`, with all the words in one file in `transcript/`."""

from pathlib import Path

from harken import files
from harken.corpus.folders import recordings
from harken.corpus.readers import Items, ReadOptions
from harken.corpus.readers.pairing import paired
from harken.errors import DataError
from harken.text.scripts import join_words


def read(path: Path, options: ReadOptions) -> Items | None:
    """Read the corpus, or a part such as `wav/train`. The spaces between words are dropped."""
    folder = path.resolve()
    for root in (folder, folder / "data_aishell", *folder.parents[:3]) if path.is_dir() else ():
        transcript = max(root.glob("transcript/aishell_transcript_v*.txt"), default=None)
        is_whole = root.is_relative_to(folder)
        if transcript and (is_whole or folder.is_relative_to(root / "wav")):
            audio = root / "wav" if is_whole else path
            if not any(recordings(audio)):
                raise DataError(f"{audio} has no recordings. Unpack the archives in it first.")
            lines = (
                (transcript, number, id, join_words(words.split()))
                for number, id, words in files.read_keyed_lines(transcript)
            )
            return paired(recordings(audio), lines, options, _speaker, is_whole)
    return None


def _speaker(recording: Path) -> str:
    return recording.absolute().parent.name

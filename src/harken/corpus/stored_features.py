"""Reading a Kaldi data directory by its `feats.scp`, and an utterance's features as bytes."""

import functools
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harken import files
from harken.corpus.tally import Problem
from harken.corpus.utterance import Stored, Utterance
from harken.errors import DataError, UtteranceError
from harken.kaldi import Error, locations, read_object, streams
from harken.kaldi.data_folder import KeyedFile
from harken.kaldi.encoding import encode
from harken.kaldi.tokens import Reader

SUFFIX = "mat"
DEFAULT_FRAME_RATE = 100


def read_feature_folder(folder: Path, allow_commands: bool) -> Iterator[Utterance | Problem]:
    features, texts = KeyedFile(folder / "feats.scp"), KeyedFile(folder / "text")
    speakers = KeyedFile(folder / "utt2spk", may_be_absent=True)
    statistics = KeyedFile(folder / "cmvn.scp", may_be_absent=True)
    folders, rate = locations.search_folders(folder), _frame_rate(folder / "frame_shift")
    find = functools.cache(lambda path: files.locate(path, folders))

    def location(table: KeyedFile, key: str) -> str:
        value = table.value(key, "missing features")
        if streams.is_command(locations.split_range(value)[0]) and not allow_commands:
            detail = f"{table.where(key)} is a command. If you trust it, pass --allow-commands."
            raise UtteranceError("command not allowed", detail)
        return locations.resolve_path(value, find)

    for id in features.rows | texts.rows:
        try:
            speaker = speakers.value(id) if id in speakers.rows else None
            cmvn_key = speaker or id
            cmvn = location(statistics, cmvn_key) if cmvn_key in statistics.rows else None
            source = Stored(location(features, id), cmvn, rate)
            text = texts.value(id, "missing transcript")
            yield Utterance(id=id, text=text, source=source, speaker=speaker or None)
        except UtteranceError as error:
            yield Problem.of(error, id)


def _frame_rate(path: Path) -> int:
    if not path.exists():
        return DEFAULT_FRAME_RATE
    try:
        if 0.001 < (shift := float(files.read_text(path))) <= 1:
            return round(1 / shift)
    except ValueError:
        pass
    raise DataError(f"{path}: expected the seconds from one frame to the next, such as 0.01.")


def fetch(source: Stored) -> bytes:
    """Two binary Kaldi matrices: the features, and the speaker's statistics or an empty one."""
    try:
        features = read_object(source.features, "matrix").astype(np.float32)
        statistics = read_object(source.cmvn, "matrix") if source.cmvn else np.empty((0, 0))
    except Error as error:
        raise UtteranceError("unreadable features", str(error)) from None
    if not np.isfinite(features).all():
        detail = f"{source.features} holds NaN or infinity. Compute them again."
        raise UtteranceError("damaged features", detail)
    return encode(features, text=False) + encode(statistics, text=False)


def unpack(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    reader, matrices = Reader(io.BytesIO(data), "the stored features", 0, len(data)), []
    for _ in range(2):
        reader.start_object()
        matrices.append(reader.matrix())
    return matrices[0], matrices[1]

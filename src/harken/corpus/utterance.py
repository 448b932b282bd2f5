"""The record that every layout is read into."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from harken.shards.index import Entry, ShardFile


class Command(NamedTuple):
    """A shell command that prints a recording."""

    line: str


class Archived(NamedTuple):
    """A recording inside a Kaldi archive, as `path:offset`."""

    location: str


class Stored(NamedTuple):
    """Stored features in place of a recording: Kaldi locations of them and of their CMVN stats."""

    features: str
    cmvn: str | None
    frame_rate: int


class Packed(NamedTuple):
    """A recording inside an indexed shard."""

    shard: ShardFile
    entry: Entry


class Streamed(NamedTuple):
    """A recording that was read from a shard without an index."""

    url: str
    offset: int
    data: bytes


class InParquet(NamedTuple):
    """A recording in a cell of a Parquet file. Its row is counted within its row group."""

    path: Path
    column: str
    group: int
    row: int


Source = Path | Command | Archived | Stored | Packed | Streamed | InParquet


@dataclass(frozen=True, kw_only=True, slots=True)
class Utterance:
    """A transcript, and where to find its audio.

    Attributes:
        source: the recording: a `Path`, or a reference into a shard, an archive or the like.
        duration: in seconds, as the corpus lists it. For a segment, None means to the end.
        start: where a segment starts in its recording, in seconds; None for a whole recording.
        channel: counted from 0. None means `default_channel`, or else all channels mixed.
        translation: the target text for speech translation, if the corpus has one.
        default_channel: what the corpus asks for when no channel is named, if anything.
        place: the file and the line that list the utterance, for messages.
    """

    id: str
    text: str
    source: Source
    speaker: str | None = None
    duration: float | None = None
    start: float | None = None
    channel: int | None = None
    translation: str | None = None
    default_channel: int | Literal["mix"] | None = None
    is_model_labelled: bool = False
    place: str | None = field(default=None, compare=False, repr=False)

    def located(self, detail: str) -> str:
        return f"{self.place}: {detail}" if self.place else detail

    @property
    def effective_channel(self) -> int | None:
        channel = self.default_channel if self.channel is None else self.channel
        return None if channel == "mix" else channel

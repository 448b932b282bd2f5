"""Writing any corpus and its features as a Kaldi data directory."""

import contextlib
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harken import files
from harken.corpus.extraction import Extracted, Extractor
from harken.corpus.utterance import Source, Utterance
from harken.features import cmvn_stats
from harken.kaldi import DataFolder, TableWriter
from harken.kaldi.conf import write_conf

_log = logging.getLogger(__name__)
_CONF_PREFIX = "harken_"
# These files describe the features, and must be rewritten. An existing utt2dur stays valid.
_FEATURE_FILES = "feats.scp", "cmvn.scp", "utt2num_frames", "frame_shift"


def as_key(name: str) -> str:
    """Replace the spaces and control characters in a name, which Kaldi's keys cannot hold."""
    return "".join("_" if each.isspace() or each < " " else each for each in name)


class FolderWriter:
    """Writes features to an archive, and the data directory's tables at the end.

    `original` is the corpus if that is a data directory itself; its tables are carried over.
    The attribute `work` is the output's work folder.
    """

    def __init__(
        self, out: Path, original: DataFolder | None, kind: str, outputs: files.Outputs
    ) -> None:
        self._out, self._original, self._outputs = out.resolve(), original, outputs
        self._in_place = original is not None and out.exists() and original.path.samefile(out)
        self.work = outputs.folder(out) if self._in_place else outputs.new_folder(out)
        for name in (*_FEATURE_FILES, f"conf/{_CONF_PREFIX}{kind}.conf"):
            outputs.check(out / name)
        self._tables: dict[str, dict[str, str]] = {"utt2num_frames": {}, "utt2dur": {}}
        self._offsets: dict[str, int] = {}
        self._statistics: dict[str, np.ndarray] = {}
        self._written: list[tuple[str, Utterance, bool]] = []

    @contextlib.contextmanager
    def writing(self, extractor: Extractor, method: int | None) -> Iterator["FolderWriter"]:
        staging = self._outputs.staged(self._out, self.work, ["feats.scp"], recorded=True)
        with staging as folder:
            features, statistics = folder / "feats", folder / "cmvn"
            with TableWriter(f"ark:{features}", compression_method=method) as self._archive:
                yield self
            with TableWriter(f"ark:{statistics}") as archive:
                ordered = sorted(self._statistics)
                speakers = {key: archive.write(key, self._statistics[key]) for key in ordered}
            self._add_archive(features, self._offsets, folder)
            self._add_archive(statistics, speakers, folder)
            self._write_tables(folder)
            self._write_settings(extractor, folder)
        for old_conf in self._out.glob(f"conf/{_CONF_PREFIX}*.conf"):
            if old_conf.stem != _CONF_PREFIX + extractor.kind and self._outputs.is_own(old_conf):
                old_conf.unlink()

    def _add_archive(self, archive: Path, offsets: dict[str, int], folder: Path) -> None:
        """Name the archive by its checksum, so that an earlier run's scp never points into it."""
        name, script = f"{archive.name}.{files.checksum(archive)[:10]}.ark", f"{archive.name}.scp"
        archive.replace(folder / name)
        self._tables[script] = {key: f"{self._out / name}:{offsets[key]}" for key in offsets}
        if (self._out / script).exists() and self._may_write(f".backup/{script}"):  # as Kaldi does
            files.write_bytes(folder / ".backup" / script, (self._out / script).read_bytes())

    def _may_write(self, name: str) -> bool:
        return not (self._out / name).exists() or self._outputs.is_own(self._out / name)

    def _write_settings(self, extractor: Extractor, folder: Path) -> None:
        files.write_text(folder / "frame_shift", f"{extractor.settings().frame_shift / 1000:g}\n")
        # Kaldi would dither unless told not to.
        options = ({} if extractor.kind == "pitch" else {"dither": 0}) | dict(extractor.options)
        comment = "Three pitch features follow these (--add-pitch)." if extractor.add_pitch else ""
        write_conf(folder / "conf" / f"{_CONF_PREFIX}{extractor.kind}.conf", options, comment)

    def write(self, key: str, extracted: Extracted) -> None:
        self._offsets[key] = self._archive.write(key, extracted.features)
        self._tables["utt2num_frames"][key] = str(len(extracted.features))
        self._tables["utt2dur"][key] = f"{extracted.duration:.7g}"
        speaker = as_key(extracted.utterance.speaker or key)
        so_far = self._statistics.get(speaker, 0)
        self._statistics[speaker] = cmvn_stats(extracted.features) + so_far
        self._written.append((key, extracted.utterance, extracted.is_kaldi_wav))

    def _write_tables(self, folder: Path) -> None:
        if self._original is None:
            data = DataFolder(self._new_tables())
        elif self._in_place:
            data = self._original
        else:
            data = self._original.subset(self._tables["feats.scp"])
        if self._in_place:  # the user's own files stay as they are
            kept = {"utt2spk": data.tables.get("utt2spk", {})}
            missing = {name for name in ("utt2spk", "spk2utt") if not (self._out / name).exists()}
            names = {*filter(self._may_write, self._tables), *missing}
            DataFolder(kept | self._tables, folder).write(folder, only=names)
        else:
            DataFolder(data.tables | self._tables, data.path).write(folder)
        speakers = [data.speaker(id) for id in data.utterances]
        if speakers != sorted(speakers):
            _log.warning(
                "The ids do not sort as their speakers do. Harken does not mind, but Kaldi's "
                "scripts do: for them, start each id with its speaker."
            )

    def _new_tables(self) -> dict[str, dict[str, str]]:
        """Make the tables for a corpus that is no data directory. Shards get no wav.scp."""
        utterances = {key: utterance for key, utterance, _ in self._written}
        tables = {"utt2spk": {key: as_key(each.speaker or key) for key, each in utterances.items()}}
        if any(each.text for each in utterances.values()):
            tables["text"] = {key: each.text for key, each in utterances.items()}
        if not all(isinstance(each.source, Path) for each in utterances.values()):
            return tables
        is_segmented = any(each.start is not None for each in utterances.values())
        recording_ids: dict[tuple[Source, int | None], str] = {}
        for key, utterance, is_kaldi_wav in self._written:
            source, channel = utterance.source, utterance.channel
            name = recording_ids.setdefault((source, channel), key) if is_segmented else key
            line = _wav_line(Path(str(source)).absolute(), channel, is_kaldi_wav)
            tables.setdefault("wav.scp", {})[name] = line
            if is_segmented:
                start = utterance.start or 0
                end = start + float(self._tables["utt2dur"][key])
                tables.setdefault("segments", {})[key] = f"{name} {start:.6f} {end:.6f}"
        return tables


def _wav_line(path: Path, channel: int | None, is_kaldi_wav: bool) -> str:
    """Kaldi reads only 16-bit WAV, so other files get a sox command, which Harken can parse."""
    if is_kaldi_wav and not channel and "|" not in str(path):
        return str(path)
    remix = "" if channel is None else f" remix {channel + 1}"
    return f"sox {shlex.quote(str(path))} -t wav -b 16 -e signed-integer -{remix} |"

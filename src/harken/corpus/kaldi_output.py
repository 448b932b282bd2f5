"""Any corpus and its features as a Kaldi data directory."""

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
# Another program's utt2dur stays true, but these would describe other features.
_OF_THE_FEATURES = "feats.scp", "cmvn.scp", "utt2num_frames", "frame_shift"


def as_key(name: str) -> str:
    """Kaldi's keys hold no spaces or control characters."""
    return "".join("_" if each.isspace() or each < " " else each for each in name)


class FolderWriter:
    """Collects the tables while the features go to an archive.

    Args:
        original: the corpus, if it is a data directory itself. Its tables are carried over.

    Attributes:
        work: the output's work folder.
    """

    def __init__(
        self, out: Path, original: DataFolder | None, kind: str, outputs: files.Outputs
    ) -> None:
        self._out, self._original, self._outputs = out.resolve(), original, outputs
        self._in_place = original is not None and out.exists() and original.path.samefile(out)
        self.work = outputs.folder(out) if self._in_place else outputs.new_folder(out)
        for name in (*_OF_THE_FEATURES, f"conf/{_CONF_PREFIX}{kind}.conf"):
            outputs.check(out / name)
        self._tables: dict[str, dict[str, str]] = {"utt2num_frames": {}, "utt2dur": {}}
        self._offsets: dict[str, int] = {}
        self._statistics: dict[str, np.ndarray] = {}
        self._listed: list[tuple[str, Utterance, bool]] = []

    @contextlib.contextmanager
    def writing(self, extractor: Extractor, method: int | None) -> Iterator["FolderWriter"]:
        staging = self._outputs.staged(self._out, self.work, ["feats.scp"], recorded=True)
        with staging as folder:
            features, statistics = folder / "feats", folder / "cmvn"
            with TableWriter(f"ark:{features}", compression_method=method) as self._archive:
                yield self
            with TableWriter(f"ark:{statistics}") as archive:
                speakers = {
                    key: archive.write(key, self._statistics[key])
                    for key in sorted(self._statistics)
                }
            self._keep(features, self._offsets, folder)
            self._keep(statistics, speakers, folder)
            self._write_tables(folder)
            self._record(extractor, folder)
        for earlier in self._out.glob(f"conf/{_CONF_PREFIX}*.conf"):
            if earlier.stem != _CONF_PREFIX + extractor.kind and self._outputs.is_own(earlier):
                earlier.unlink()

    def _keep(self, archive: Path, offsets: dict[str, int], folder: Path) -> None:
        """Named by its content, so that no script of an earlier run points into other data."""
        name, script = f"{archive.name}.{files.checksum(archive)[:10]}.ark", f"{archive.name}.scp"
        archive.replace(folder / name)
        self._tables[script] = {key: f"{self._out / name}:{offsets[key]}" for key in offsets}
        if (self._out / script).exists() and self._is_free(f".backup/{script}"):  # as Kaldi does
            files.write_bytes(folder / ".backup" / script, (self._out / script).read_bytes())

    def _is_free(self, name: str) -> bool:
        return not (self._out / name).exists() or self._outputs.is_own(self._out / name)

    def _record(self, extractor: Extractor, folder: Path) -> None:
        files.write_text(folder / "frame_shift", f"{extractor.settings().frame_shift / 1000:g}\n")
        # Kaldi would dither unless told not to.
        options = ({} if extractor.kind == "pitch" else {"dither": 0}) | dict(extractor.options)
        remark = "Three pitch features follow these (--add-pitch)." if extractor.add_pitch else ""
        write_conf(folder / "conf" / f"{_CONF_PREFIX}{extractor.kind}.conf", options, remark)

    def write(self, key: str, extracted: Extracted) -> None:
        self._offsets[key] = self._archive.write(key, extracted.features)
        self._tables["utt2num_frames"][key] = str(len(extracted.features))
        self._tables["utt2dur"][key] = f"{extracted.duration:.7g}"
        speaker = as_key(extracted.utterance.speaker or key)
        self._statistics[speaker] = cmvn_stats(extracted.features) + self._statistics.get(
            speaker, 0
        )
        self._listed.append((key, extracted.utterance, extracted.is_kaldi_wav))

    def _write_tables(self, folder: Path) -> None:
        if self._original is None:
            data = DataFolder(self._describe())
        else:
            data = (
                self._original
                if self._in_place
                else self._original.subset(self._tables["feats.scp"])
            )
        if self._in_place:  # the user's own files stay as they are
            kept = {"utt2spk": data.tables.get("utt2spk", {})}
            missing = {name for name in ("utt2spk", "spk2utt") if not (self._out / name).exists()}
            names = {*filter(self._is_free, self._tables), *missing}
            DataFolder(kept | self._tables, folder).write(folder, only=names)
        else:
            DataFolder(data.tables | self._tables, data.path).write(folder)
        speakers = [data.speaker(id) for id in data.utterances]
        if speakers != sorted(speakers):
            _log.warning(
                "The ids do not sort as their speakers do. Harken does not mind, but Kaldi's "
                "scripts do: for them, start each id with its speaker."
            )

    def _describe(self) -> dict[str, dict[str, str]]:
        """The tables of a corpus that had none. Audio in shards gets no wav.scp."""
        listed = self._listed
        tables = {"utt2spk": {key: as_key(each.speaker or key) for key, each, _ in listed}}
        if any(each.text for _, each, _ in listed):
            tables["text"] = {key: each.text for key, each, _ in listed}
        if not all(isinstance(each.source, Path) for _, each, _ in listed):
            return tables
        is_segmented = any(each.start is not None for _, each, _ in listed)
        recordings: dict[tuple[Source, int | None], str] = {}
        for key, each, is_kaldi_wav in listed:
            name = recordings.setdefault((each.source, each.channel), key) if is_segmented else key
            line = _wav_line(Path(str(each.source)).absolute(), each.channel, is_kaldi_wav)
            tables.setdefault("wav.scp", {})[name] = line
            if is_segmented:
                start = each.start or 0
                end = start + float(self._tables["utt2dur"][key])
                tables.setdefault("segments", {})[key] = f"{name} {start:.6f} {end:.6f}"
        return tables


def _wav_line(path: Path, channel: int | None, is_kaldi_wav: bool) -> str:
    """Kaldi reads 16-bit WAV alone. Harken understands these commands without running them."""
    if is_kaldi_wav and not channel and "|" not in str(path):
        return str(path)
    remix = "" if channel is None else f" remix {channel + 1}"
    return f"sox {shlex.quote(str(path))} -t wav -b 16 -e signed-integer -{remix} |"

"""Reading the settings of a Kaldi experiment or a Vosk model."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import ConfigError, DataError
from harken.foreign import kaldi_layout as layout
from harken.foreign.kaldi_layout import first_file, need_file
from harken.kaldi.conf import read_conf, read_options
from harken.kaldi.ivectors import IvectorOptions
from harken.kaldi.nnet.summary import describe_nnet
from harken.models.description import ModelSpec
from harken.models.kaldi import description as kaldi
from harken.models.kaldi.front_end import PITCH_SIZE, KaldiFrontEnd
from harken.models.kaldi.graph import NEW_LM, RESCORING, graph_files
from harken.search import DecodeOptions

log = logging.getLogger(__name__)

_CHAIN = {"frame_subsampling_factor": 3, "acoustic_scale": 1}
_CROSS_ENTROPY = {"frame_subsampling_factor": 1, "acoustic_scale": 0.1}
_PIECE_SECONDS = 60  # a graph takes any length, so only memory sets this
# As most of Kaldi's recipes decode an LSTM.
_RECURRENT = {"frames_per_chunk": 140, "extra_left_context": 50, "extra_left_context_initial": 0}
_BIDIRECTIONAL = {"extra_right_context": 50, "extra_right_context_final": 0}
_ONLINE_PITCH = {
    *("frames_per_chunk", "max_frames_latency", "nccf_ballast_online", "recompute_frame"),
    "simulate_first_pass_online",
}
_SEARCH = {"beam": 15, "lattice_beam": 8, "max_active": 7000, "min_active": 200}
_VOSK_MAX_COUNT, _VOSK_SILENCE = 100, "1:2:3:4:5:6:7:8:9:10"


def read_experiment(
    source: Path,
    graph: Path | None = None,
    features: Path | None = None,
    extractor: Path | None = None,
    changes: Mapping[str, Any] | None = None,
) -> ModelSpec:
    """What is not given is looked for. Settings that no file has are those of Kaldi's scripts."""
    for given in filter(None, (graph, features, extractor)):
        if not given.exists():
            raise DataError(f"{given} does not exist. Check the path.")
    folder, network = layout.find_network(source)
    graph = layout.find_graph(folder, graph)
    facts = describe_nnet(network)
    if not facts["pdfs"]:
        raise DataError(
            f"{network} has no transition model. Give the final.mdl, not a raw network."
        )
    paths, words = graph_files(network, graph, facts["pdfs"])
    if rescoring := first_file(folder, NEW_LM):
        paths |= {name: need_file(folder, name) for name in RESCORING}
    stated = _conf(folder, "conf/model.conf", "conf/online.conf")
    if path := first_file(folder, "init/info.txt"):  # of the chain2 scripts
        stated = {
            key: value for _, key, value in files.read_keyed_lines(path) if key in _CHAIN
        } | stated
    confs, front_end = _front_end(folder, features, facts["inputs"]["input"])
    model: dict[str, Any] = dict(_CROSS_ENTROPY if facts["priors"] else _CHAIN)
    model |= {key: stated[key] for key in model if key in stated}
    if path := first_file(folder, "frame_subsampling_factor"):
        model["frame_subsampling_factor"] = files.read_text(path).strip()
    cmvn, stats = _cmvn(folder, network, stated)
    paths |= {kaldi.STATS: stats} if stats else {}
    if "ivector" in facts["inputs"]:
        extractor = extractor or layout.find_extractor(folder)
        if not layout.is_its_extractor(folder, extractor):
            raise DataError(
                f"{extractor} is not the extractor that {folder / 'final.ie.id'} names. Give that "
                "one, or remove the file."
            )
        paths |= {place: need_file(extractor, name) for name, place in kaldi.EXTRACTOR.items()}
        model |= {"ivector": _ivector_options(folder, extractor)}
        if extractor == folder / "ivector":  # as Vosk does
            listed = str(stated.get("endpoint.silence_phones", _VOSK_SILENCE))
            model |= {"looped": True, "silence_phones": [*filter(None, listed.split(":"))]}
    elif extractor or any(key.startswith("ivector") for key in changes or ()):
        raise ConfigError(f"{network} takes no i-vectors. Leave the extractor and its keys out.")
    if changes and not changes.get("looped", "frames_per_chunk" not in changes):
        model["looped"] = False
    if not model.get("looped"):
        model |= _RECURRENT if facts["recurrent"] else {}
        model |= _BIDIRECTIONAL if facts["bidirectional"] else {}
    description = kaldi.KaldiDescription.parse(model | cmvn, str(folder))
    changed = settings.merge(description.model_dump(), settings.unflatten(changes or {}))
    description = kaldi.KaldiDescription.parse(changed, "KEY=VALUE")
    search = {key: stated.get(key, usual) for key, usual in _SEARCH.items()}
    if isinstance(search["beam"], float) and math.isfinite(search["beam"]):
        search["beam"] = math.ceil(search["beam"])
    chunks = description.model_dump(include={*_RECURRENT, *_BIDIRECTIONAL}, exclude_defaults=True)
    found: dict[str, object] = {
        "graph": graph,
        "features": " and ".join(map(str, confs)),
        "extractor": extractor,
        "rescoring": rescoring,
    }
    found |= {"frame_subsampling_factor": description.frame_subsampling_factor, **chunks}
    log.info(
        "Kaldi model: %s",
        ", ".join(f"{key} {found[key]}" for key in found if found[key] is not None),
    )
    if (folder / "rnnlm").is_dir():
        log.warning("The neural language model in %s is not used", folder / "rnnlm")
    return ModelSpec(
        "kaldi",
        description,
        front_end,
        words,
        DecodeOptions.parse({"piece_seconds": _PIECE_SECONDS} | search, str(folder)),
        paths,
    )


def _conf(folder: Path, *names: str) -> dict[str, Any]:
    return read_conf(path) if (path := first_file(folder, *names)) else {}


def _front_end(folder: Path, given: Path | None, size: int) -> tuple[list[Path], KaldiFrontEnd]:
    path = given or layout.find_feature_conf(
        folder, lambda each: _read_features(each, size)[1].size, size
    )
    return _read_features(path, size)


def _read_features(path: Path, size: int) -> tuple[list[Path], KaldiFrontEnd]:
    """The files that were read, and what they say. Pitch is added where it makes up the size."""
    options = {"dither": 1} | read_conf(path)
    is_mfcc = "fbank" not in path.name and (
        "mfcc" in path.name or "num_ceps" in options or size in (13, 16)
    )
    values = {"mfcc" if is_mfcc else "fbank": options}
    plain = KaldiFrontEnd.parse(values, str(path))
    # Chain recipes compute pitch for their networks by the online settings, where they have them.
    pitch = first_file(path.parent, "online_pitch.conf", "pitch.conf")
    if plain.size + PITCH_SIZE != size or not pitch:
        return [path], plain
    options, later = read_conf(pitch), type(plain.process_pitch).model_fields
    values["pitch"] = {key: options[key] for key in options.keys() - later - _ONLINE_PITCH}
    values["process_pitch"] = {key: options[key] for key in options if key in later}
    return [path, pitch], KaldiFrontEnd.parse(values, str(pitch))


def _cmvn(
    folder: Path, network: Path, stated: dict[str, Any]
) -> tuple[dict[str, Any], Path | None]:
    """How the network's input is normalised, and the statistics that this needs."""
    options = read_options(path) if (path := first_file(folder, "cmvn_opts")) else {}
    is_vosk = network.parent.name == "am" and (network.parent / kaldi.STATS).exists()
    if is_vosk or (folder / "online_cmvn").exists() or "global_cmvn_stats" in stated:
        if "config" in options or "cmvn_config" in stated:
            # A path from the recipe's root, which may have been left behind.
            named = str(options.pop("config", None) or stated["cmvn_config"])
            places = [folder, *folder.resolve().parents]
            options = (
                read_conf(
                    first_file(folder, "conf/online_cmvn.conf") or files.locate(named, places)
                )
                | options
            )
        stats = need_file(network.parent, kaldi.STATS, f"ivector_extractor/{kaldi.STATS}")
        return {"online_cmvn": options}, stats
    if (folder / "cmvn_opts").exists():
        return {"norm_means": True} | options, None
    if not stated and network.parent.name != "am" and not (folder / "ivector").is_dir():
        raise DataError(
            f"{folder} lacks cmvn_opts. Copy it there from the experiment; for a network without "
            "normalisation it holds --norm-means=false."
        )
    return {}, None


def _ivector_options(folder: Path, extractor: Path) -> dict[str, Any]:
    stated = _conf(folder, "conf/ivector_extractor.conf", "conf/ivector.conf")
    is_vosk = extractor == folder / "ivector"
    return {
        "max_count": _VOSK_MAX_COUNT * is_vosk,
        "online_cmvn_iextractor": (extractor / "online_cmvn_iextractor").exists(),
        **{key: stated[key] for key in stated if key in IvectorOptions.model_fields},
        **read_conf(need_file(extractor, "splice_opts", "splice.conf", "../conf/splice.conf")),
        "cmvn": read_conf(need_file(extractor, "online_cmvn.conf", "../conf/online_cmvn.conf")),
    }

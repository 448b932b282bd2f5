"""Reading the settings of a Kaldi experiment or a Vosk model."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import ConfigError, DataError
from harken.foreign import kaldi_layout as layout
from harken.foreign.kaldi_layout import first_file, require_file
from harken.kaldi.conf import read_conf, read_options
from harken.kaldi.ivectors import IvectorOptions
from harken.kaldi.nnet.summary import describe_nnet
from harken.models.description import Description, ModelSpec
from harken.models.kaldi.front_end import EXTRACTOR, PITCH_SIZE, STATS, KaldiFrontEnd
from harken.models.kaldi.graph import NEW_LM, RESCORING, graph_files
from harken.search import DecodeOptions

log = logging.getLogger(__name__)

_CHAIN = {"frame_subsampling_factor": 3, "acoustic_scale": 1}
_CROSS_ENTROPY = {"frame_subsampling_factor": 1, "acoustic_scale": 0.1}
_PIECE_SECONDS = 60  # a graph takes any length, so only memory sets this
# The chunking with which most of Kaldi's recipes decode an LSTM.
_RECURRENT = {"frames_per_chunk": 140, "extra_left_context": 50, "extra_left_context_initial": 0}
_BIDIRECTIONAL = {"extra_right_context": 50, "extra_right_context_final": 0}
_ONLINE_PITCH = {
    *("frames_per_chunk", "max_frames_latency", "nccf_ballast_online", "recompute_frame"),
    "simulate_first_pass_online",
}
_SEARCH = {"beam": 15, "lattice_beam": 8, "max_active": 7000, "min_active": 200}
_VOSK_MAX_COUNT, _VOSK_SILENCE = 100, "1:2:3:4:5:6:7:8:9:10"


def read_experiment(
    family: type[Description],
    source: Path,
    graph: Path | None = None,
    features: Path | None = None,
    extractor: Path | None = None,
    changes: Mapping[str, Any] | None = None,
) -> ModelSpec:
    """Find the paths that are not given. Settings that no file has are as in Kaldi's scripts."""
    for named in filter(None, (graph, features, extractor)):
        if not named.exists():
            raise DataError(f"{named} does not exist. Check the path.")
    folder, network = layout.find_network(source)
    graph = layout.find_graph(folder, graph)
    facts = describe_nnet(network)
    if not facts["pdfs"]:
        raise DataError(
            f"{network} has no transition model. Give the final.mdl, not a raw network."
        )
    paths, words = graph_files(network, graph, facts["pdfs"])
    if rescoring := first_file(folder, NEW_LM):
        paths |= {name: require_file(folder, name) for name in RESCORING}
    configured = _conf(folder, "conf/model.conf", "conf/online.conf")
    if path := first_file(folder, "init/info.txt"):  # of the chain2 scripts
        info = {key: value for _, key, value in files.read_keyed_lines(path) if key in _CHAIN}
        configured = info | configured
    confs, front_end = _front_end(folder, features, facts["inputs"]["input"])
    model: dict[str, Any] = dict(_CROSS_ENTROPY if facts["priors"] else _CHAIN)
    model |= {key: configured[key] for key in model if key in configured}
    if path := first_file(folder, "frame_subsampling_factor"):
        model["frame_subsampling_factor"] = files.read_text(path).strip()
    cmvn, stats = _cmvn(folder, network, configured)
    paths |= {STATS: stats} if stats else {}
    if "ivector" in facts["inputs"]:
        extractor = extractor or layout.find_extractor(folder)
        if not layout.extractor_matches(folder, extractor):
            raise DataError(
                f"{extractor} is not the extractor that {folder / 'final.ie.id'} names. Give that "
                "one, or remove the file."
            )
        paths |= {place: require_file(extractor, name) for name, place in EXTRACTOR.items()}
        model |= {"ivector": _ivector_options(folder, extractor)}
        if extractor == folder / "ivector":  # as Vosk does
            listed = str(configured.get("endpoint.silence_phones", _VOSK_SILENCE))
            model |= {"looped": True, "silence_phones": [*filter(None, listed.split(":"))]}
    elif extractor or any(key.startswith("ivector") for key in changes or ()):
        raise ConfigError(f"{network} takes no i-vectors. Leave the extractor and its keys out.")
    if changes and not changes.get("looped", "frames_per_chunk" not in changes):
        model["looped"] = False
    if not model.get("looped"):
        model |= _RECURRENT if facts["recurrent"] else {}
        model |= _BIDIRECTIONAL if facts["bidirectional"] else {}
    stored = family.parse(model | cmvn, str(folder)).model_dump()
    changed = settings.merge(stored, settings.unflatten(changes or {}))
    description = family.parse(changed, "KEY=VALUE")
    search = {key: configured.get(key, default) for key, default in _SEARCH.items()}
    if isinstance(search["beam"], float) and math.isfinite(search["beam"]):
        search["beam"] = math.ceil(search["beam"])
    used: dict[str, object] = {"graph": graph, "features": " and ".join(map(str, confs))}
    used |= {"extractor": extractor, "rescoring": rescoring}
    used |= description.model_dump(include={"frame_subsampling_factor"})
    used |= description.model_dump(include={*_RECURRENT, *_BIDIRECTIONAL}, exclude_defaults=True)
    summary = ", ".join(f"{key} {value}" for key, value in used.items() if value is not None)
    log.info("Kaldi model: %s", summary)
    if (folder / "rnnlm").is_dir():
        log.warning("The neural language model in %s is not used", folder / "rnnlm")
    decode = DecodeOptions.parse({"piece_seconds": _PIECE_SECONDS} | search, str(folder))
    return ModelSpec("kaldi", description, front_end, words, decode, paths)


def _conf(folder: Path, *names: str) -> dict[str, Any]:
    return read_conf(path) if (path := first_file(folder, *names)) else {}


def _front_end(folder: Path, conf: Path | None, size: int) -> tuple[list[Path], KaldiFrontEnd]:
    path = conf or layout.find_feature_conf(
        folder, lambda candidate: _read_features(candidate, size)[1].size, size
    )
    return _read_features(path, size)


def _read_features(path: Path, size: int) -> tuple[list[Path], KaldiFrontEnd]:
    """Return the files read and their front end, with pitch if the input `size` calls for it."""
    options = {"dither": 1} | read_conf(path)
    is_mfcc = "fbank" not in path.name and (
        "mfcc" in path.name or "num_ceps" in options or size in (13, 16)
    )
    values = {"mfcc" if is_mfcc else "fbank": options}
    spectral = KaldiFrontEnd.parse(values, str(path))
    # Chain recipes compute pitch for their networks by the online settings, where they have them.
    pitch = first_file(path.parent, "online_pitch.conf", "pitch.conf")
    if spectral.size + PITCH_SIZE != size or not pitch:
        return [path], spectral
    options, processing = read_conf(pitch), type(spectral.process_pitch).model_fields
    values["pitch"] = {key: options[key] for key in options.keys() - processing - _ONLINE_PITCH}
    values["process_pitch"] = {key: options[key] for key in options if key in processing}
    return [path, pitch], KaldiFrontEnd.parse(values, str(pitch))


def _cmvn(
    folder: Path, network: Path, configured: dict[str, Any]
) -> tuple[dict[str, Any], Path | None]:
    """Return the settings of the input's normalisation, and any statistics that it needs."""
    options = read_options(path) if (path := first_file(folder, "cmvn_opts")) else {}
    is_vosk = network.parent.name == "am" and (network.parent / STATS).exists()
    if is_vosk or (folder / "online_cmvn").exists() or "global_cmvn_stats" in configured:
        if "config" in options or "cmvn_config" in configured:
            # This path is relative to the recipe's root, from which the folder may have been moved.
            named = str(options.pop("config", None) or configured["cmvn_config"])
            places = [folder, *folder.resolve().parents]
            conf = first_file(folder, "conf/online_cmvn.conf") or files.locate(named, places)
            options = read_conf(conf) | options
        stats = require_file(network.parent, STATS, f"ivector_extractor/{STATS}")
        return {"online_cmvn": options}, stats
    if (folder / "cmvn_opts").exists():
        return {"norm_means": True} | options, None
    if not configured and network.parent.name != "am" and not (folder / "ivector").is_dir():
        raise DataError(
            f"{folder} lacks cmvn_opts. Copy it there from the experiment; for a network without "
            "normalisation it holds --norm-means=false."
        )
    return {}, None


def _ivector_options(folder: Path, extractor: Path) -> dict[str, Any]:
    configured = _conf(folder, "conf/ivector_extractor.conf", "conf/ivector.conf")
    is_vosk = extractor == folder / "ivector"
    return {
        "max_count": _VOSK_MAX_COUNT if is_vosk else 0,
        "online_cmvn_iextractor": (extractor / "online_cmvn_iextractor").exists(),
        **{key: configured[key] for key in configured if key in IvectorOptions.model_fields},
        **read_conf(require_file(extractor, "splice_opts", "splice.conf", "../conf/splice.conf")),
        "cmvn": read_conf(require_file(extractor, "online_cmvn.conf", "../conf/online_cmvn.conf")),
    }

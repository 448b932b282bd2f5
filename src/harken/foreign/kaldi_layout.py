"""Finding the files of a Kaldi experiment, a folder for online decoding, or a Vosk model."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from harken import files
from harken.errors import ConfigError, DataError
from harken.kaldi.streams import is_command

TOOLKIT, IMPORT_OPTIONS = "Kaldi", {"graph", "features", "extractor", "settings"}

_NETWORKS = ("final.mdl", "am/final.mdl")
_LEVELS_UP = 4  # a recipe's exp/chain/tdnn is three below its conf


def is_experiment(path: Path) -> bool:
    return bool(first_file(path, *_NETWORKS)) or (path.suffix == ".mdl" and path.is_file())


def first_file(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def require_file(folder: Path, *names: str) -> Path:
    if path := first_file(folder, *names):
        return path
    raise DataError(f"{folder} lacks {' or '.join(names)}. Copy it there from the experiment.")


def find_network(source: Path) -> tuple[Path, Path]:
    """Return the experiment's folder and its network's file."""
    if source.is_file():
        if is_command(source.name):
            raise DataError(f"{source} is named as a command. Rename it.")
        return source.parent.parent if source.parent.name == "am" else source.parent, source
    if not source.exists():
        raise DataError(f"{source} does not exist. Give the folder that holds final.mdl.")
    if (source / "final.nnet").exists():
        raise DataError(f"{source} is an nnet1 experiment. Only nnet2 and nnet3 can be imported.")
    return source, require_file(source, *_NETWORKS)


def _nearest(
    folder: Path, patterns: Sequence[str], fits: Callable[[Path], bool], levels: int = _LEVELS_UP
) -> list[Path]:
    """Return the matches that fit in the folder, or else in the closest parent that has any."""
    for parent in (folder, *itertools.islice(folder.resolve().parents, levels)):
        matches = itertools.chain(*(sorted(parent.glob(pattern)) for pattern in patterns))
        if fitting := list({path.resolve(): path for path in matches if fits(path)}.values()):
            return fitting
    return []


def _only(candidates: Sequence[Path], what: str, flag: str) -> Path:
    if len(candidates) > 1:
        names = ", ".join(map(str, candidates[:6]))
        raise DataError(f"Several {what} fit: {names}. Choose one with `harken import {flag}`.")
    return candidates[0]


def find_graph(folder: Path, requested: Path | None) -> Path:
    """Find `HCLG.fst`, or else the `HCLr.fst` of a graph that is composed during the search."""
    root = requested or folder
    if requested and requested.is_file():
        if requested.name != "Gr.fst" and not is_command(requested.name):
            return requested
        root = requested.parent
    if path := first_file(root, "HCLG.fst", "graph/HCLG.fst", "HCLr.fst", "graph/HCLr.fst"):
        return path
    graphs = sorted(root.glob("graph*/HCLG.fst")) or sorted(root.glob("graph*/HCLr.fst"))
    if not graphs and not requested:
        graphs = _graphs_with_same_tree(folder)
    if not graphs:
        raise DataError(
            f"{root} lacks graph/HCLG.fst. Name its folder with `harken import --graph`."
        )
    return _only(graphs, "graphs", "--graph")


def _graphs_with_same_tree(folder: Path) -> list[Path]:
    """A chain recipe may keep the graph with the tree, in a folder beside the network's."""

    def read_tree(parent: Path) -> bytes | None:
        return path.read_bytes() if (path := first_file(parent, "tree")) else None

    tree = read_tree(folder)
    graphs = sorted(folder.resolve().parent.glob("*/graph*/HCLG.fst"))
    return [graph for graph in graphs if tree and read_tree(graph.parent.parent) == tree]


def find_feature_conf(folder: Path, size_of: Callable[[Path], int], size: int) -> Path:
    """Find the `.conf` of features with `size` values, preferring `hires` as recipes do."""
    errors: list[ConfigError] = []

    def fits(path: Path) -> bool:
        try:
            return size_of(path) == size
        except ConfigError as error:  # perhaps another model's file, in the recipe's own folder
            errors.append(error)
            return False

    patterns = [f"{prefix}{kind}*.conf" for prefix in ("conf/", "") for kind in ("mfcc", "fbank")]
    if not (confs := _nearest(folder, patterns, fits, 0)) and not errors:
        confs = _nearest(folder, patterns, fits)
    if errors and not confs:
        raise errors[0]
    if not confs:
        raise DataError(
            f"{folder} lacks a conf/mfcc.conf or fbank.conf for the {size} values that its network "
            "takes. Name one with `harken import --features`. Deltas, LDA and fMLLR are not "
            "supported."
        )
    confs = [path for path in confs if path.stem.endswith("_hires")] or confs
    return _only(confs, "feature settings", "--features")


def extractor_matches(folder: Path, extractor: Path) -> bool:
    """Whether the extractor's id, or else its checksum, is the network's `final.ie.id`."""
    if not (network_id := first_file(folder, "final.ie.id")):
        return True
    if extractor_id := first_file(extractor, "final.ie.id"):
        return files.read_text(extractor_id).strip() == files.read_text(network_id).strip()
    digest = hashlib.md5(require_file(extractor, "final.ie").read_bytes(), usedforsecurity=False)
    return files.read_text(network_id).strip() in ("", digest.hexdigest())


def find_extractor(folder: Path) -> Path:
    def fits(path: Path) -> bool:
        return extractor_matches(folder, path.parent)

    inside = [f"{name}/final.ie" for name in ("ivector", "ivector_extractor", "extractor")]
    nearby = ["extractor/final.ie", "*/extractor/final.ie"]
    paths = _nearest(folder, inside, fits, 0) or _nearest(folder, nearby, fits, 2)
    if not paths:
        raise DataError(
            f"The network in {folder} takes i-vectors, and no extractor near it is the one that it "
            "was trained with. Name the folder of its final.ie with `harken import --extractor`."
        )
    return _only([path.parent for path in paths], "i-vector extractors", "--extractor")

"""Where Kaldi's recipes, its folders for online decoding, and Vosk's models keep their pieces."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harken import files
from harken.errors import ConfigError, DataError
from harken.kaldi.streams import is_command

TOOLKIT, TAKES = "Kaldi", {"graph", "features", "extractor", "settings"}

_NETWORKS = ("final.mdl", "am/final.mdl")
_LEVELS_UP = 4  # a recipe's exp/chain/tdnn is three below its conf


def is_experiment(path: Path) -> bool:
    return any((path / name).is_file() for name in _NETWORKS) or (
        path.suffix == ".mdl" and path.is_file()
    )


def first_file(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def need_file(folder: Path, *names: str) -> Path:
    if found := first_file(folder, *names):
        return found
    raise DataError(f"{folder} lacks {' or '.join(names)}. Copy it there from the experiment.")


def find_network(source: Path) -> tuple[Path, Path]:
    """The experiment's folder and its network."""
    if source.is_file():
        if is_command(source.name):
            raise DataError(f"{source} is named as a command. Rename it.")
        return source.parent.parent if source.parent.name == "am" else source.parent, source
    if not source.exists():
        raise DataError(f"{source} does not exist. Give the folder that holds final.mdl.")
    if (source / "final.nnet").exists():
        raise DataError(f"{source} is an nnet1 experiment. Only nnet2 and nnet3 can be imported.")
    return source, need_file(source, *_NETWORKS)


def _nearest(
    folder: Path, patterns: Sequence[str], fits: Callable[[Path], bool], levels: int = _LEVELS_UP
) -> list[Path]:
    """What the patterns match in the folder, or else in the closest one above it."""
    for place in (folder, *itertools.islice(folder.resolve().parents, levels)):
        found = itertools.chain(*(sorted(place.glob(pattern)) for pattern in patterns))
        if fitting := list({each.resolve(): each for each in found if fits(each)}.values()):
            return fitting
    return []


def _only(found: Sequence[Path], what: str, flag: str) -> Path:
    if len(found) > 1:
        names = ", ".join(map(str, found[:6]))
        raise DataError(f"Several {what} fit: {names}. Choose one with `harken import {flag}`.")
    return found[0]


def find_graph(folder: Path, given: Path | None) -> Path:
    """`HCLG.fst`, or else the `HCLr.fst` of a graph that is composed as the search goes."""
    if given and given.is_file() and given.name != "Gr.fst" and not is_command(given.name):
        return given
    place = given.parent if given and given.is_file() else given or folder
    if own := first_file(place, "HCLG.fst", "graph/HCLG.fst", "HCLr.fst", "graph/HCLr.fst"):
        return own
    # A chain recipe may keep the graph with the tree, in a folder beside the network's.
    beside = (
        each for each in sorted(folder.resolve().parent.glob("*/graph*/HCLG.fst")) if not given
    )
    found = sorted(place.glob("graph*/HCLG.fst")) or sorted(place.glob("graph*/HCLr.fst"))
    found = found or _of_the_same_tree(folder, beside)
    if not found:
        raise DataError(
            f"{place} lacks graph/HCLG.fst. Name its folder with `harken import --graph`."
        )
    return _only(found, "graphs", "--graph")


def _of_the_same_tree(folder: Path, graphs: Iterable[Path]) -> list[Path]:
    def tree(place: Path) -> bytes | None:
        return path.read_bytes() if (path := first_file(place, "tree")) else None

    own = tree(folder)
    return [graph for graph in graphs if own and tree(graph.parent.parent) == own]


def find_feature_conf(folder: Path, size_of: Callable[[Path], int], size: int) -> Path:
    """Recipes train their networks on the `hires` features, where they have both kinds."""
    faults: list[ConfigError] = []

    def fits(path: Path) -> bool:
        try:
            return size_of(path) == size
        except ConfigError as error:  # perhaps another model's file, in the recipe's own folder
            faults.append(error)
            return False

    patterns = [f"{place}{kind}*.conf" for place in ("conf/", "") for kind in ("mfcc", "fbank")]
    if not (found := _nearest(folder, patterns, fits, 0)) and not faults:
        found = _nearest(folder, patterns, fits)
    if not found:
        raise (
            faults[0]
            if faults
            else DataError(
                f"{folder} lacks a conf/mfcc.conf or fbank.conf for the {size} values that its "
                "network takes. Name one with `harken import --features`. Deltas, LDA and fMLLR "
                "are not supported."
            )
        )
    found = [each for each in found if each.stem.endswith("_hires")] or found
    return _only(found, "feature settings", "--features")


def is_its_extractor(folder: Path, extractor: Path) -> bool:
    """Recipes record which one a network was trained with: its own id, or else its checksum."""
    if not (wanted := first_file(folder, "final.ie.id")):
        return True
    if own := first_file(extractor, "final.ie.id"):
        return files.read_text(own).strip() == files.read_text(wanted).strip()
    digest = hashlib.md5(need_file(extractor, "final.ie").read_bytes(), usedforsecurity=False)
    return files.read_text(wanted).strip() in ("", digest.hexdigest())


def find_extractor(folder: Path) -> Path:
    def fits(path: Path) -> bool:
        return is_its_extractor(folder, path.parent)

    inside = [f"{name}/final.ie" for name in ("ivector", "ivector_extractor", "extractor")]
    found = _nearest(folder, inside, fits, 0) or _nearest(
        folder, [inside[-1], f"*/{inside[-1]}"], fits, 2
    )
    if not found:
        raise DataError(
            f"The network in {folder} takes i-vectors, and no extractor near it is the one that it "
            "was trained with. Name the folder of its final.ie with `harken import --extractor`."
        )
    return _only([each.parent for each in found], "i-vector extractors", "--extractor")

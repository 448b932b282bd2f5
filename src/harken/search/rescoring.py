"""Giving a lattice the costs of a larger language model than its graph has."""

import numpy as np

from harken.kaldi.const_arpa import ConstArpa
from harken.search import lattice_kernel, rescoring_kernel
from harken.search.grammar import Grammar
from harken.search.lattice import Lattice

_MOST_VARIANTS = 16  # histories for each node


def rescore(old: Grammar, new: ConstArpa, lattice: Lattice, weight: float) -> Lattice:
    """`old` is the graph's own model, with words as its labels. Both count `weight` times."""
    order = lattice_kernel.in_order(lattice.firsts, lattice.targets)
    links = rescoring_kernel.Links(
        order, lattice.firsts, lattice.targets, lattice.regrets, lattice.words, lattice.endings
    )
    rows, endings = rescoring_kernel.rescore(links, old, new, weight, _MOST_VARIANTS)
    table = np.reshape(sorted(rows), (-1, 4))
    sources, targets, earlier = table[:, :3].T.astype(np.int64)
    nodes, best = np.union1d(0, targets), float(endings.min())
    return Lattice(
        np.searchsorted(sources, np.append(nodes, len(endings))),
        np.searchsorted(nodes, targets).astype(np.int32),
        table[:, 3].astype(np.float32),
        lattice.labels[earlier],
        lattice.words[earlier],
        (endings[nodes] - best).astype(np.float32),
        lattice.cost + best,
        lattice.is_complete,
    )

"""Giving a lattice the costs of a larger language model than its graph has."""

import numpy as np

from harken.kaldi.const_arpa import ConstArpa
from harken.search import lattice_kernel, rescoring_kernel
from harken.search.grammar import Grammar
from harken.search.lattice import Lattice

_MAX_VARIANTS = 16  # the language model histories that are kept for each node


def rescore(old: Grammar, new: ConstArpa, lattice: Lattice, weight: float) -> Lattice:
    """Replace the costs of `old`, an acceptor of words, by those of `new`, both times `weight`."""
    order = lattice_kernel.topological_order(lattice.firsts, lattice.targets)
    links = rescoring_kernel.Links(
        order,
        lattice.firsts,
        lattice.targets,
        lattice.extra_costs,
        lattice.words,
        lattice.final_costs,
    )
    rows, final_costs = rescoring_kernel.rescore(links, old, new, weight, _MAX_VARIANTS)
    table = np.reshape(sorted(rows), (-1, 4))
    sources, targets, old_links = table[:, :3].T.astype(np.int64)
    nodes, best = np.union1d(0, targets), float(final_costs.min())
    return Lattice(
        np.searchsorted(sources, np.append(nodes, len(final_costs))),
        np.searchsorted(nodes, targets).astype(np.int32),
        table[:, 3].astype(np.float32),
        lattice.labels[old_links],
        lattice.words[old_links],
        (final_costs[nodes] - best).astype(np.float32),
        lattice.cost + best,
        lattice.is_complete,
    )

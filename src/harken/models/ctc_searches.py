"""The searches that any CTC head allows, the best one first and the quickest last."""

from collections.abc import Mapping

from harken.search.ctc import ctc_greedy_search, ctc_prefix_beam_search
from harken.search.graph_search import graph_search
from harken.search.interfaces import Search

CTC_SEARCHES: Mapping[str, Search] = {
    "ctc_prefix_beam_search": ctc_prefix_beam_search,
    "graph_search": graph_search,
    "ctc_greedy_search": ctc_greedy_search,
}

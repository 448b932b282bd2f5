"""OpenFst's algorithms, through kaldifst, on our flat arrays."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from harken.errors import DataError, import_extra
from harken.kaldi.fst import Fst
from harken.kaldi.mapped_fst import in_place

_SCRATCH = "graph.fst"


def _kaldifst() -> Any:
    return import_extra("kaldifst", "graph", "Building a graph")


def _native(fst: Fst, sort_by: str) -> Any:
    # Through a file, since the bindings otherwise take one arc at a time.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _SCRATCH).write_bytes(fst.to_bytes())
        native = _kaldifst().StdVectorFst.read(str(Path(folder, _SCRATCH)))
    _kaldifst().arcsort(native, sort_type=sort_by)
    return native


def _flat(native: Any) -> Fst:
    with tempfile.TemporaryDirectory() as folder:
        if not native.write(str(Path(folder, _SCRATCH))):
            raise DataError(f"A graph could not be written to {folder}. Free some space there.")
        return in_place(Path(folder, _SCRATCH).read_bytes(), "the graph").copied()


def compose(first: Fst, second: Fst, *, optimise: bool = False) -> Fst:
    """With `optimise`, also determinised and minimised, for which inputs must tell paths apart."""
    library = _kaldifst()
    result = library.compose(_native(first, "olabel"), _native(second, "ilabel"))
    if optimise:
        library.determinize_star(result, use_log=True)
        library.minimize_encoded(result)
    return _flat(result)


def from_rows(final_costs: Any, rows: Any) -> Fst:
    """From (source, input, output, cost, target) for each arc. State 0 is the start."""
    sources, *fields = np.reshape(np.asarray(rows, np.float64), (-1, 5)).T
    return Fst.from_arcs(0, final_costs, sources, *fields)

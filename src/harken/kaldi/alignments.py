"""Reading the alignments of a folder such as `exp/tri3_ali` as pdf-ids."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harken import files
from harken.errors import DataError
from harken.kaldi.streams import is_command
from harken.kaldi.tables import read_table
from harken.kaldi.transitions import read_transition_model


def read_alignments(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each utterance's key and its pdf-id at every frame, from `ali.*.gz` and `final.mdl`."""
    archives = [
        path
        for path in sorted(folder.glob("ali.*"))
        if not is_command(path.name) and path.suffix != ".scp"
    ]
    if not archives or not (folder / "final.mdl").is_file():
        raise DataError(
            f"{folder} lacks ali.*.gz or final.mdl. Give the folder of steps/align_si.sh."
        )
    factor_file = folder / "frame_subsampling_factor"
    if factor_file.exists() and files.read_text(factor_file).strip() != "1":
        raise DataError(f"{folder} is subsampled. Give alignments with a label for every frame.")
    pdfs = read_transition_model(folder / "final.mdl").pdfs
    for archive in archives:
        for key, ids in read_table(f"ark:{archive}", "int-vector"):
            if len(ids) and not 0 < ids.min() <= ids.max() < len(pdfs):
                raise DataError(
                    f"{archive}, utterance {key!r}: its transition-ids are not those of the "
                    "final.mdl beside it. Use the files of one experiment together."
                )
            yield key, pdfs[ids]

"""A large language model's graph, beside Kaldi's decoder: python -m benchmarks graphs MODEL ARPA"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import harken
from benchmarks.kaldi_tools import beside_kaldi, write
from benchmarks.timing import data_folder, restart_under_fair_conditions
from harken import kaldi
from harken.models.frame_scores import FrameScores
from harken.search.graph import DecodingGraph
from tests.kaldi import programs

EVERY, ROUNDS = 8, 1  # of the dev set's utterances; beyond the first

_OPEN = """
import sys, time
from harken.models.memory import peak_bytes
from harken.models.opening import open_model
spec = open_model(sys.argv[1])
options = spec.decode.changed({"lm": sys.argv[2]})
start = time.process_time()
spec.description.graphs(spec, options)
print(time.process_time() - start, peak_bytes())
"""


def time_opening(model: Path, lm: Path) -> None:
    print("| Opening the graph | seconds | GB at the peak |\n|---|--:|--:|")
    for title in ("The first time", "Again"):
        output = subprocess.check_output([sys.executable, "-c", _OPEN, model, lm])
        seconds, peak = map(float, output.split())
        print(f"| {title} | {seconds:.1f} | {peak / 1e9:.1f} |")


def transition_model(graph: DecodingGraph) -> str:
    """One in which each input label is a transition-id, and stands for the same scores."""
    labels = range(1, len(graph.columns))
    return (
        f"<TransitionModel> <Topology> <TopologyEntry> <ForPhones> {' '.join(map(str, labels))} "
        "</ForPhones> <State> 0 <PdfClass> 0 <Transition> 1 1 </State> <State> 1 </State> "
        f"</TopologyEntry> </Topology> <Triples> {len(labels)} "
        f"{' '.join(f'{n} 0 {graph.columns[n]}' for n in labels)} </Triples> "
        f"<LogProbs> [ {'0 ' * len(graph.columns)}] </LogProbs> </TransitionModel>\n"
    )


def time_decoding(model: Path, lm: Path, dev: Path) -> None:
    recognizer = harken.load(model, options=harken.DecodeOptions(lm=lm, alpha=1, beta=0))
    decoder, options, graph = recognizer.decoder, recognizer.options, recognizer.decoder.graph
    rows = [json.loads(line) for line in dev.read_text().splitlines()[::EVERY]]
    scores = {
        row["id"]: recognizer.ctc_log_probs(recognizer.features(dev.parent / row["audio_filepath"]))
        for row in rows
    }
    write("ark:scores", scores.items())
    Path("model").write_text(transition_model(graph))
    programs.run("fstconvert --fst_type=const - HCLG.fst", stdin=graph.fst.to_fst().to_bytes())
    said = {}

    def ours() -> None:
        for id, own in kaldi.read_table("ark:scores"):
            (said[id],) = decoder.decode(FrameScores(own[None], np.array([len(own)])), [True])

    limits = options.model_dump(include={"beam", "lattice_beam", "max_active", "min_active"})
    # Determinising its lattices would only cost Kaldi more.
    command = (
        f"latgen-faster-mapped {programs.flags(limits)} --acoustic-scale=1 --allow-partial "
        "--determinize-lattice=false model HCLG.fst {} ark:/dev/null ark:words"
    )
    own, theirs = beside_kaldi(ours, [command], "ark:scores", ROUNDS)
    programs.run(command.format("ark:scores"))
    words = kaldi.read_table("ark:words", "int-vector")
    same = sum(said[id].text == decoder.text_of(ids) for id, ids in words)
    print("\n| States | Arcs | Beam | times real time | times Kaldi | same words |")
    print("|--:|--:|--:|--:|--:|--:|")
    print(
        f"| {len(graph.fst.final_costs):,} | {len(graph.fst.cells) // 4:,} | {options.beam} | "
        f"{sum(row['duration'] for row in rows) / own:.0f} | {theirs / own:.1f} | "
        f"{same} of {len(rows)} |"
    )


if __name__ == "__main__":
    restart_under_fair_conditions()
    if len(sys.argv) != 3 or not programs.INSTALLED:
        sys.exit(__doc__ if programs.INSTALLED else programs.ADVICE)
    model, lm = (Path(each).resolve() for each in sys.argv[1:])
    dev = data_folder().resolve() / "data/librispeech/dev.jsonl"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        time_opening(model, lm)
        time_decoding(model, lm, dev)

"""Testing a recogniser on a corpus, and scoring files of transcripts."""

from harken.evaluation.alignments import align_corpus
from harken.evaluation.diarization import score_turns
from harken.evaluation.report import write_results
from harken.evaluation.testing import Evaluation, evaluate
from harken.evaluation.transcripts import score_files
from harken.evaluation.tuning import tune

__all__ = [
    "Evaluation",
    "align_corpus",
    "evaluate",
    "score_files",
    "score_turns",
    "tune",
    "write_results",
]

"""BLEU and chrF, from sacreBLEU and with its signatures."""

from collections.abc import Sequence
from typing import Any

from harken.text.scripts import is_unspaced


def score_translations(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, Any]:
    """Return corpus BLEU and chrF. In a script without spaces, BLEU counts characters."""
    import sacrebleu  # slow to load

    text = "".join(references)
    tokenize = "char" if 2 * sum(map(is_unspaced, text)) > len(text) else "13a"
    metrics = {"bleu": sacrebleu.BLEU(tokenize=tokenize, force=True), "chrf": sacrebleu.CHRF()}
    scores: dict[str, Any] = {}
    for name, metric in metrics.items():
        scores[name] = metric.corpus_score(hypotheses, [references]).score
        scores[f"{name}_signature"] = str(metric.get_signature())
    return scores

"""BLEU and chrF, from sacreBLEU and with its signatures."""

import re
from collections.abc import Sequence
from typing import Any

_HAN_OR_KANA = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def score_translations(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, Any]:
    """Chinese and Japanese are written without spaces, so their BLEU counts characters."""
    import sacrebleu  # slow to load

    text = "".join(references)
    tokenize = "char" if 2 * len(_HAN_OR_KANA.findall(text)) > len(text) else "13a"
    scores: dict[str, Any] = {}
    for name, metric in (
        ("bleu", sacrebleu.BLEU(tokenize=tokenize, force=True)),
        ("chrf", sacrebleu.CHRF()),
    ):
        scores[name] = metric.corpus_score(hypotheses, [references]).score
        scores[f"{name}_signature"] = str(metric.get_signature())
    return scores

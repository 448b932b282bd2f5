"""A command's terminal: results on standard output, messages on standard error, and signals."""

import contextlib
import logging
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, TextIO

from harken.redaction import redacted

PARTIAL_PATH = "no path reached the graph's end. The best partial one is given; try a wider --beam."


def _write(text: str, stream: TextIO) -> None:
    """Escape control characters, and any that the stream's encoding cannot hold."""
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def result(text: str) -> None:
    _write(text, sys.stdout)


def note(text: str) -> None:
    _write(redacted(text), sys.stderr)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextlib.contextmanager
def progress(title: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield a function that sets the amount done: by default, utterances."""
    from rich import progress as bars

    if total is None:
        columns = (bars.SpinnerColumn(), "{task.completed:,} utterances", bars.TimeElapsedColumn())
    else:
        columns = (bars.BarColumn(), "{task.percentage:.0f} %", bars.TimeRemainingColumn(), "left")  # type: ignore[assignment]
    with _bar(title, *columns) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


@contextlib.contextmanager
def audio_progress(total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield a function that adds seconds of audio to the amount done."""
    from rich import progress as bars

    start, done = time.monotonic(), 0.0

    def advance(seconds: float) -> None:
        nonlocal done
        done += seconds
        bar.update(task, completed=done, text=describe_pace(done, total, time.monotonic() - start))

    with _bar(bars.BarColumn(20), "{task.fields[text]}") as bar:
        task = bar.add_task("", total=total, text=describe_pace(0, total, 0))
        yield advance


def describe_pace(done: float, total: float | None, elapsed: float) -> str:
    def clock(seconds: float) -> timedelta:
        return timedelta(seconds=round(max(0, seconds)))

    parts = [f"{clock(done)} of {clock(total) if total else 'audio'}"]
    if done > 0 and elapsed:
        parts.append(f"{done / elapsed:.1f} times real time")
        if total:
            parts.append(f"{clock((total - done) * elapsed / done)} left")
    return ", ".join(parts)


def _bar(*columns: Any) -> Any:
    from rich import progress as bars
    from rich.console import Console

    return bars.Progress(
        *columns,
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=2,
        speed_estimate_period=120,
        disable=not sys.stderr.isatty(),
    )


def describe_score(summary: Mapping[str, Any]) -> str:
    from harken.text.normalisation import describe_rule

    lines = []
    for key in ("wer", "cer"):
        low, high = summary[f"{key}_interval"]
        lines.append(f"{key.upper()} {summary[key]:.2f} % (95 % interval {low:.1f} to {high:.1f})")
    for key, name in (("chrf", "chrF"), ("bleu", "BLEU")):
        if key in summary:
            lines.insert(0, f"{name} {summary[key]:.1f} ({summary[f'{key}_signature']})")
    counts = (
        "{utterances:,} utterances, {words:,} words: {substitutions:,} substituted, "
        "{deletions:,} deleted, {insertions:,} inserted"
    )
    lines.append(counts.format(**summary))
    lines.append(describe_rule(summary["normalize"], summary["replace"]))
    if (normalized := summary.get("normalized_wer", summary["wer"])) < 0.9 * summary["wer"]:
        lines[-1] += f"; with --normalize both, WER is {normalized:.2f} %"
    return "\n".join(lines)


def describe_turns(summary: Mapping[str, Any]) -> str:
    missed, false_alarms, confused = (
        100 * summary[key] / summary["speech"] for key in ("missed", "false_alarm", "confusion")
    )
    return (
        f"DER {summary['der']:.2f} % of {summary['speech']:,.1f} s of speech, with "
        f"{summary['collar']:g} s forgiven on either side of a boundary\n"
        f"{missed:.2f} % missed, {false_alarms:.2f} % false alarms, "
        f"{confused:.2f} % given to the wrong speaker"
    )


def describe_comparison(first: str, second: str, summary: Mapping[str, Any]) -> str:
    other = summary["against"]
    better = first if other["difference"] < 0 else second
    verdict = f"{better} is better" if other["p_value"] < 0.05 else "that may be luck"
    gap = "{:+.2f} points (95 % interval {:+.1f} to {:+.1f}, p = {:.3f})".format(
        other["difference"], *other["difference_interval"], other["p_value"]
    )
    scores = f"{first}\n{describe_score(summary)}\n\n{second}\n{describe_score(other)}"
    return f"{scores}\n\nThe first WER less the second is {gap}: {verdict}."


@contextlib.contextmanager
def handling_signals(handler: Any, *numbers: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield

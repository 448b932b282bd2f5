"""Error handlers, which return True to skip the failing item or False to end the stream."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from harken.errors import UtteranceError

Handler = Callable[[Exception], bool]


def reraise_exception(error: Exception) -> bool:
    """Raise the error. This is the default handler."""
    raise error


def ignore_and_continue(error: Exception) -> bool:
    """Handle an error by skipping the item. `harken.corpus.Tally.skip` also counts it."""
    return True


def ignore_and_stop(error: Exception) -> bool:
    """Handle an error by ending the stream in silence."""
    return False


def warn_and_continue(error: Exception) -> bool:
    """Handle an error by issuing a warning and skipping the item."""
    notes = getattr(error, "__notes__", ())
    warnings.warn(" ".join([f"{type(error).__name__}: {error}", *notes]), stacklevel=2)
    return True


def warn_and_stop(error: Exception) -> bool:
    """Handle an error by issuing a warning and ending the stream."""
    return not warn_and_continue(error)


def apply_to_each(
    source: Iterable[Any], transform: Callable[[Any], Any], handler: Handler
) -> Iterator[Any]:
    """Yield each result of `transform` that is not None. Errors get a note naming the sample."""
    for item in source:
        try:
            result = transform(item)
        except Exception as error:
            if isinstance(item, dict) and "__key__" in item:
                url = item.get("__url__", "the stream")
                error.add_note(f"(sample {item['__key__']!r} of {url})")
                if isinstance(error, UtteranceError) and error.id is None:
                    error.id = item["__key__"]
            if handler(error):
                continue
            return
        if result is not None:
            yield result

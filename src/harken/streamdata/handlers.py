"""What to do with an item that fails. True skips the item; False ends the stream."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from harken.errors import UtteranceError

Handler = Callable[[Exception], bool]


def reraise_exception(error: Exception) -> bool:
    raise error


def ignore_and_continue(error: Exception) -> bool:
    return True


def ignore_and_stop(error: Exception) -> bool:
    return False


def warn_and_continue(error: Exception) -> bool:
    warnings.warn(
        " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]),
        stacklevel=2,
    )
    return True


def warn_and_stop(error: Exception) -> bool:
    return not warn_and_continue(error)


def apply_to_each(
    source: Iterable[Any], change: Callable[[Any], Any], handler: Handler
) -> Iterator[Any]:
    """Each changed item that is not None. An exception is told which sample it came from."""
    for item in source:
        try:
            changed = change(item)
        except Exception as error:
            if isinstance(item, dict) and "__key__" in item:
                error.add_note(
                    f"(sample {item['__key__']!r} of {item.get('__url__', 'the stream')})"
                )
                if isinstance(error, UtteranceError) and error.id is None:
                    error.id = item["__key__"]
            if handler(error):
                continue
            return
        if changed is not None:
            yield changed

"""The error for a file that is cut short or corrupt."""

from harken.errors import UtteranceError


def damaged(name: str, cause: object) -> UtteranceError:
    """`cause` is a phrase, or a decoder's exception."""
    cause = getattr(cause, "strerror", None) or cause
    return UtteranceError("damaged audio", f"{name}: {cause}. Copy or convert it again.")

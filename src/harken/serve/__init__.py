"""A recogniser behind HTTP and a WebSocket. This needs the `serve` extra."""

from harken.errors import import_extra

_PACKAGES = "fastapi", "prometheus_client", "py3langid", "python_multipart", "uvicorn", "websockets"
for _package in _PACKAGES:
    import_extra(_package, "serve", "The server")

from harken.serve.app import make_app  # noqa: E402
from harken.serve.limits import Limits  # noqa: E402

__all__ = ["Limits", "make_app"]

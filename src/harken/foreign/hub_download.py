"""Finding a model of the Hugging Face hub by its id, in the hub's own cache."""

import contextlib
import errno
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rapidfuzz.distance import OSA

from harken.errors import DataError, UnreachableError
from harken.foreign import hub

log = logging.getLogger(__name__)

# The hub answers 401 for a missing repository and 404 for a missing file; a mirror answers 403.
_ABSENT = 401, 403, 404
_ID = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)", re.ASCII)
# Names that people give to local folders and files.
_LOCAL_NAME = re.compile(
    r"(my[-_]?)?(exp|experiment|run|model|out|output|result|checkpoint|ckpt|epoch|save|log|work|"
    r"tmp|data|eg|train|final|best|tuned)s?[-_]?\d*|.*\.(pt|pdparams|mdl|onnx|safetensors|bin|ya?ml)",
    re.I,
)


def is_id(name: str) -> bool:
    """Whether `name` is a hub id. What looks like a mistyped path must not be sent to the hub."""
    if not (parts := _ID.fullmatch(name)) or any(map(_LOCAL_NAME.fullmatch, parts.groups())):
        return False
    owner, model = parts.groups()
    if Path(owner).exists() or any((parent / name).exists() for parent in Path.cwd().parents):
        return False
    similar = (folder for folder in Path().glob("*/") if OSA.distance(folder.name, owner) <= 2)
    return not any((folder / model).exists() for folder in similar)


def _status(error: BaseException) -> int | None:
    """Return the HTTP status of the response that caused the library's error."""
    if (response := getattr(error, "response", None)) is not None:
        return int(response.status_code)
    return _status(error.__cause__) if error.__cause__ else None


def download(id: str, check: Callable[[dict[str, Any]], None], shown: str) -> Path:
    """Download a model and return its folder. One that is complete in the cache needs no network.

    Args:
        check: is given the model's configuration before its weights are fetched.
        shown: what the error calls the model if the hub cannot be reached.
    """
    import huggingface_hub as library  # slow to load

    try:
        cached = library.try_to_load_from_cache(id, hub.CONFIG)
        if isinstance(cached, str) and hub.is_complete(Path(cached).parent):
            return Path(cached).parent
        # A download would try again for half a minute where there is no network.
        library.get_hf_file_metadata(library.hf_hub_url(id, hub.CONFIG))
        with _no_progress_bars():
            folder = Path(library.hf_hub_download(id, hub.CONFIG)).parent  # named by its commit
            check(hub.read_json(folder / hub.CONFIG))
            for name in hub.SETTINGS:
                _if_found(library.hf_hub_download, id, name, revision=folder.name)
        _download_weights(id, folder)
    except library.errors.GatedRepoError:
        raise DataError(f"{id} is gated. Accept its terms on the hub, and set HF_TOKEN.") from None
    except UnreachableError:
        raise DataError(
            f"The download of {id} was cut off. Check the network, and repeat the command to go on."
        ) from None
    except Exception as error:  # its HTTP client's classes change between versions
        if isinstance(error, DataError) or (isinstance(error, OSError) and error.filename):
            raise
        if _status(error) in _ABSENT or isinstance(error, library.errors.HFValidationError):
            raise DataError(
                f"{id} is neither a folder here nor a transformers model on the Hugging Face hub. "
                "Check the name; a private one needs HF_TOKEN."
            ) from None
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise DataError(
                f"There is no room for {id}. Free some space, or set HF_HOME."
            ) from None
        raise DataError(
            f"{shown} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
            "Check the network, or give a model's folder."
        ) from None
    return folder


@contextlib.contextmanager
def _no_progress_bars() -> Iterator[None]:
    from huggingface_hub import utils

    had_bars = not utils.are_progress_bars_disabled()
    if had_bars:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if had_bars:
            utils.enable_progress_bars()


def _if_found(request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Make a request, or return None if its file is absent. A mirror may not list its files."""
    try:
        return request(*arguments, **options)
    except Exception as error:
        if _status(error) in _ABSENT:
            return None
        raise


def _download_weights(id: str, folder: Path) -> None:
    import huggingface_hub as library

    from harken.foreign import large_files

    def url(name: str) -> str:
        return library.hf_hub_url(id, name, revision=folder.name)

    present = (name for name in hub.WEIGHTS if _if_found(library.get_hf_file_metadata, url(name)))
    if not (first := next(present, None)):
        raise DataError(f"{id} has neither model.safetensors nor pytorch_model.bin. Take another.")
    if first.endswith(".json"):
        library.hf_hub_download(id, first, revision=folder.name)
    names = hub.weight_files(folder / first)
    metadata = {name: library.get_hf_file_metadata(url(name)) for name in names}
    size = sum(file.size or 0 for file in metadata.values())
    done = sum(large_files.downloaded_bytes(folder / name) for name in metadata)
    log.info(
        "Downloading %s from the Hugging Face hub: %s MB%s, under the licence %s. "
        "This happens once.",
        id,
        f"{size / 1e6:,.0f}",
        f", of which {done / 1e6:,.0f} are here already" if done else "",
        hub.card(folder).get("license", "that its page there names"),
    )
    headers = library.utils.build_hf_headers()
    for name, file in metadata.items():
        large_files.download(url(name), headers, folder / name, file.size or 0, file.etag or "")

"""Finding a model of the Hugging Face hub by its id, in the hub's own cache."""

import logging
import re
from pathlib import Path

from rapidfuzz.distance import OSA

from harken.errors import DataError, import_extra
from harken.importers import hub

log = logging.getLogger(__name__)

_ABSENT = 401, 403, 404  # the hub's answer for a repository, a mirror's and the hub's for a file
_ID = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)", re.ASCII)
# What people call their own folders and files.
_OWN_NAME = re.compile(
    r"(my[-_]?)?(exp|experiment|run|model|out|output|result|checkpoint|ckpt|epoch|save|log|work|"
    r"tmp|data|eg|train|final|best|tuned)s?[-_]?\d*|.*\.(pt|pdparams|mdl|onnx|safetensors|bin|ya?ml)",
    re.I,
)


def is_id(name: str) -> bool:
    """A mistyped path must not be sent to the hub, so whatever looks like one is no id."""
    if not (parts := _ID.fullmatch(name)) or any(map(_OWN_NAME.fullmatch, parts.groups())):
        return False
    owner, model = parts.groups()
    if Path(owner).exists() or any((above / name).exists() for above in Path.cwd().parents):
        return False
    similar = (each for each in Path().glob("*/") if OSA.distance(each.name, owner) <= 2)
    return not any((folder / model).exists() for folder in similar)


def _status(error: BaseException) -> int | None:
    """Of the answer that led to the library's error."""
    if (response := getattr(error, "response", None)) is not None:
        return int(response.status_code)
    return _status(error.__cause__) if error.__cause__ else None


def download(id: str) -> Path:
    """The model's folder. One that the cache has whole needs no network."""
    purpose = f"{id} is no folder here, and a hub model"
    library = import_extra("huggingface_hub", "hub", purpose)
    errors = import_extra("huggingface_hub.errors", "hub", purpose)

    def fetch(name: str) -> bool:
        """Files are asked for by name, since a mirror may list none."""
        try:
            library.hf_hub_download(id, name, revision=folder.name)
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            if _status(error) in _ABSENT:
                return False
            raise
        return True

    try:
        cached = library.try_to_load_from_cache(id, hub.CONFIG)
        if isinstance(cached, str) and hub.is_whole(Path(cached).parent):
            return Path(cached).parent
        # A download would try again for half a minute where there is no network.
        library.get_hf_file_metadata(library.hf_hub_url(id, hub.CONFIG))
        folder = Path(library.hf_hub_download(id, hub.CONFIG)).parent  # named by its commit
        hub.family_of(folder, id)  # before gigabytes of weights
        log.info("Downloading %s from the Hugging Face hub", id)
        for name in hub.SETTINGS:
            fetch(name)
        if weights := next(filter(fetch, hub.WEIGHTS), None):
            for name in hub.weight_files(folder / weights):
                fetch(name)
    except errors.GatedRepoError:
        raise DataError(f"{id} is gated. Accept its terms on the hub, and set HF_TOKEN.") from None
    except Exception as error:  # its HTTP client's classes change between versions
        if isinstance(error, DataError) or (isinstance(error, OSError) and error.filename):
            raise
        if _status(error) in _ABSENT or isinstance(error, errors.HFValidationError):
            raise DataError(
                f"{id} is neither a folder here nor a transformers model on the Hugging Face hub. "
                "Check the name; a private one needs HF_TOKEN."
            ) from None
        raise DataError(
            f"{id} is no folder here, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or give a folder."
        ) from None
    return folder

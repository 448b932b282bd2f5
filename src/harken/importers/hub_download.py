"""Finding a model of the Hugging Face hub by its id, in the hub's own cache."""

import logging
import re
from pathlib import Path

from harken.errors import DataError, import_extra
from harken.importers import hub

log = logging.getLogger(__name__)

_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_SETTINGS = ["*_config.json", "vocab.json", "merges.txt", "added_tokens.json", "tokenizer.json"]


def is_id(path: Path) -> bool:
    """A name that starts with a folder of this machine is a mistyped path."""
    return bool(_ID.fullmatch(path.as_posix())) and not path.parent.exists()


def download(id: str) -> Path:
    """The model's folder. One that the cache has whole needs no network."""
    purpose = f"{id} is no folder here, and a hub model"
    library = import_extra("huggingface_hub", "hub", purpose)
    errors = import_extra("huggingface_hub.errors", "hub", purpose)
    try:
        cached = library.try_to_load_from_cache(id, hub.CONFIG)
        if isinstance(cached, str) and hub.is_whole(Path(cached).parent):
            return Path(cached).parent
        # A download would try again for half a minute where there is no network.
        library.get_hf_file_metadata(library.hf_hub_url(id, hub.CONFIG))
        folder = Path(library.hf_hub_download(id, hub.CONFIG)).parent
        hub.family_of(folder, id)  # before gigabytes of weights
        log.info("Downloading %s from the Hugging Face hub", id)
        library.snapshot_download(id, allow_patterns=_SETTINGS)
        for name in hub.WEIGHTS:
            folder = Path(library.snapshot_download(id, allow_patterns=[name]))
            if (folder / name).exists():
                library.snapshot_download(id, allow_patterns=hub.weight_files(folder / name))
                break
    except errors.GatedRepoError:
        raise DataError(f"{id} is gated. Accept its terms on the hub, and set HF_TOKEN.") from None
    except (
        errors.RepositoryNotFoundError,
        errors.RemoteEntryNotFoundError,
        errors.HFValidationError,
    ):
        raise DataError(
            f"{id} is neither a folder here nor a transformers model on the Hugging Face hub. "
            "Check the name; a private one needs HF_TOKEN."
        ) from None
    except Exception as error:  # its HTTP client's classes change between versions
        if isinstance(error, DataError) or (isinstance(error, OSError) and error.filename):
            raise
        raise DataError(
            f"{id} is no folder here, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or give a folder."
        ) from None
    return folder

"""Telling a model from a recording, where a command's first argument may be either."""

from pathlib import Path

from harken.errors import DataError


def split_off_model(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Split the arguments into a model (None for the default) and audio. A lone one is audio."""
    from harken.corpus.folders import is_audio, recordings
    from harken.corpus.layouts import is_listed
    from harken.corpus.readers import parquet
    from harken.models.folder import is_model
    from harken.models.opening import toolkit_of
    from harken.shards.urls import is_tar, local_path

    first, path = arguments[0], Path(arguments[0])
    is_local_model = not is_audio(path) and bool(is_model(path) or toolkit_of(path))
    if len(arguments) > 1 and (is_local_model or _is_hub_model(first)):
        model, audio = first, arguments[1:]
    elif path.is_dir() and not (is_listed(first) or any(recordings(path))):
        if is_local_model:
            raise DataError(f"{first} is a model. Name a recording after it.")
        raise DataError(f"{first} holds no recordings, and is no model. Check the folder.")
    else:
        model, audio = None, arguments

    def is_missing(name: str) -> bool:
        file = local_path(name)
        if not file or name == "-" or is_tar(name):
            return False
        return not (file.exists() or parquet.find(file))

    # Fail before a model is downloaded. A later missing file is reported, and stops no other.
    if is_missing(audio[0]) and (model is None or all(map(is_missing, audio))):
        may_be_model = len(arguments) > 1 and not model
        what = "recording, folder or model" if may_be_model else "file or folder"
        hint = " If it is a model, name a recording after it." if _is_hub_model(audio[0]) else ""
        raise DataError(f"{audio[0]} does not exist. Check the name of that {what}.{hint}")
    if model is None and (name := next(filter(_is_hub_model, audio), None)):
        raise DataError(f"{name} does not exist. If it is a model, put it before the recordings.")
    return model, audio


def _is_hub_model(name: str) -> bool:
    from harken.corpus.folders import is_audio
    from harken.models.opening import hub_id

    return bool(hub_id(name)) and not is_audio(Path(name))

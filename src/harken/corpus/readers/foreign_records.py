"""Translating the records of WeNet, PaddleSpeech and Hugging Face into our manifest's keys."""

from collections.abc import Mapping
from typing import Any

_ROLE_KEYS = {"audio": "audio_filepath", "start": "offset"}
_HUB_KEYS = {
    "file_name": "audio_filepath",
    "speaker_id": "speaker",
    **dict.fromkeys(["transcription", "sentence", "transcript"], "text"),
}


def translate(values: dict[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """Any other record is returned as it is, and a malformed one may raise an exception.

    `columns` gives the user's keys for roles such as `audio` and `text`.
    """
    values = values | {_ROLE_KEYS.get(role, role): values.get(key) for role, key in columns.items()}
    if "file_name" in values:
        renamed = {_HUB_KEYS[key]: values[key] for key in reversed(_HUB_KEYS) if key in values}
        return renamed | values
    if "audio_filepath" in values:
        return values
    if "wav" in values:
        return _from_wenet(values)
    return _from_paddle(values) if "utt" in values else values


def _from_wenet(values: dict[str, Any]) -> dict[str, Any]:
    names = {"wav": "audio_filepath", "key": "id", "txt": "text", "speaker": "speaker"}
    record = {ours: values[theirs] for theirs, ours in names.items() if theirs in values}
    if "start" in values:
        record["offset"] = start = float(values["start"])
        if float(values.get("end", -1)) >= 0:
            record["duration"] = round(float(values["end"]) - start, 6) or -1
    return record


def _from_paddle(values: dict[str, Any]) -> dict[str, Any]:
    """Of two texts, the first is the translation. Stored tokens and shapes are ignored."""
    record = {"id": values["utt"], "audio_filepath": values.get("input", [values])[0]["feat"]}
    if values.get("utt2spk") != "global":
        record["speaker"] = values.get("utt2spk")
    texts = values.get("text")
    if "output" in values:
        texts = [output["text"] for output in values["output"]]
    if isinstance(texts, list) and len(texts) == 2:
        return record | {"translation": texts[0], "text": texts[1]}
    if isinstance(texts, list) and len(texts) == 1:
        texts = texts[0]
    return record if texts is None else record | {"text": texts}

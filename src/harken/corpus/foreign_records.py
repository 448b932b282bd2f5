"""The lines of WeNet's and PaddleSpeech's manifests, in the keys of our own."""

from typing import Any


def translate(values: dict[str, Any]) -> dict[str, Any]:
    """A line of another kind is left as it is. A malformed one may raise."""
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
    """With two texts, the translation comes first. Its tokens and shapes are made again here."""
    record = {"id": values["utt"], "audio_filepath": values.get("input", [values])[0]["feat"]}
    if values.get("utt2spk") != "global":
        record["speaker"] = values.get("utt2spk")
    texts = (
        [each["text"] for each in values["output"]] if "output" in values else values.get("text")
    )
    if isinstance(texts, list) and len(texts) == 2:
        return record | {"translation": texts[0], "text": texts[1]}
    if isinstance(texts, list) and len(texts) == 1:
        texts = texts[0]
    return record if texts is None else record | {"text": texts}

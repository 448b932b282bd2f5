"""Shards as other programs write them."""

import io
import tarfile

import numpy as np
import soundfile


def sound(level, format="WAV", frames=400):
    """A recording that says which it is: every sample is `level`."""
    stream = io.BytesIO()
    soundfile.write(stream, np.full(frames, level, np.int16), 8000, format=format)
    return stream.getvalue()


def members(keys, format="wav"):
    return [
        member
        for number, key in enumerate(keys)
        for member in [
            (f"{key}.txt", f"w{number}\n".encode()),
            (f"{key}.{format}", sound(number, format)),
        ]
    ]


def archive(files, format=tarfile.PAX_FORMAT, mode="w"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode, format=format) as tar:
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 1.5 if format == tarfile.PAX_FORMAT else 1
            tar.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def write_shards(folder, sizes):
    """Returns the pattern of the shards, and all their keys."""
    folder.mkdir(exist_ok=True)
    keys = [[f"s{shard}u{n}" for n in range(size)] for shard, size in enumerate(sizes)]
    for number, own in enumerate(keys):
        (folder / f"{number}.tar").write_bytes(archive(members(own)))
    return f"{folder}/{{0..{len(sizes) - 1}}}.tar", [key for own in keys for key in own]


def keys_of(samples):
    return [sample["__key__"] for sample in samples]

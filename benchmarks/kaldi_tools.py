"""Features, tables and networks on one core, beside Kaldi: python -m benchmarks.kaldi_tools"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import kaldi_native_io
import kaldiio
import numpy as np
import torch
from more_itertools import chunked

from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import audio, features, kaldi
from harken.collate import collate_frames
from tests.kaldi import programs

RATE, CLIP_SECONDS, CLIPS = 16000, 12, 150
Job = Callable[[], object]

_LOAD = """
import re, sys, time
def kilobytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
start = time.perf_counter()
from harken.kaldi import load_nnet
imported, before = time.perf_counter(), kilobytes("VmRSS")
network = load_nnet(sys.argv[1])
print(time.perf_counter() - imported, imported - start, (kilobytes("VmHWM") - before) * 1024)
"""


def cpu_seconds() -> float:
    """Of this process and of the programs that it ran."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def beside_kaldi(ours: Job, commands: list[str], table: str, rounds: int) -> list[float]:
    """Our seconds, then each command's on `table`, less what it takes on an empty one."""
    jobs: dict[str, Job] = {"ours": ours}
    for command in commands:
        for name in (table, "ark:/dev/null"):
            # With nothing to do, Kaldi's programs report a failure.
            line = command.format(name) + (" || true" if name != table else "")
            jobs[command + name] = lambda line=line: programs.run(line)
    taken = median_seconds(jobs, rounds, cpu_seconds)
    return [
        taken["ours"],
        *(taken[each + table] - taken[each + "ark:/dev/null"] for each in commands),
    ]


def write(wspecifier: str, pairs: Iterable[tuple[str, object]], **options: int) -> None:
    with kaldi.TableWriter(wspecifier, **options) as writer:
        for key, value in pairs:
            writer.write(key, value)


def time_mfcc(hires: Path, seconds: float) -> None:
    print("| MFCC, from an archive of WAV to one of features | times real time | times Kaldi |")
    print("|---|--:|--:|")
    for name, options in (("13 of 23 bins", {}), ("40 of 40 bins", kaldi.read_conf(hires))):

        def ours(options: dict = options) -> None:
            waves = kaldi.read_table("ark:wav.ark")
            write("ark:/dev/null", ((key, features.mfcc(*wave, **options)) for key, wave in waves))

        flags = programs.flags(options | {"dither": 0})
        command = f"compute-mfcc-feats {flags} {{}} ark:/dev/null"
        mine, theirs = beside_kaldi(ours, [command], "ark:wav.ark", 15)
        print(f"| {name} | {seconds / mine:,.0f} | {theirs / mine:.1f} |")


def time_tables(matrices: dict[str, np.ndarray]) -> None:
    def native(name: str) -> None:
        with kaldi_native_io.SequentialFloatMatrixReader(name) as reader:
            for _ in reader:
                pass

    def walk(pairs: Iterable[object]) -> None:
        for _ in pairs:
            pass

    print("\n| Reading | million values a second | times kaldi-native-io | times kaldiio |")
    print("|---|--:|--:|--:|")
    for form, options in (("plain", {}), ("compressed", {"compression_method": 1})):
        for frames in (1200, 200):
            pieces = [
                (f"{key}-{start}", matrix[start : start + frames])
                for key, matrix in matrices.items()
                for start in range(0, len(matrix), frames)
            ]
            write("ark,scp:t.ark,t.scp", pieces, **options)
            for name, peer in (
                ("ark:t.ark", kaldiio.load_ark),
                ("scp:t.scp", kaldiio.load_scp_sequential),
            ):
                jobs: dict[str, Job] = {
                    "ours": lambda name=name: walk(kaldi.read_table(name)),
                    "native": lambda name=name: native(name),
                    "kaldiio": lambda name=name, peer=peer: walk(peer(name[4:])),
                }
                mine, *peers = median_seconds(jobs, 15).values()
                speed = sum(piece.size for _, piece in pieces) / mine / 1e6
                ratios = " | ".join(f"{each / mine:.1f}" for each in peers)
                print(f"| {form} {name[:3]}, {frames:,} frames each | {speed:,.0f} | {ratios} |")


def tdnnf_config(pdfs: int = 6024) -> str:
    """The sizes of LibriSpeech's chain recipe: 17 layers of 1536, with bottlenecks of 160."""
    lines = ["input-node name=input dim=40", "input-node name=ivector dim=100"]

    def add(name: str, kind: str, source: str, settings: str) -> str:
        lines.append(f"component name={name} type={kind}Component {settings}")
        lines.append(f"component-node name={name} component={name} input={source}")
        return name

    def linear(name: str, kind: str, source: str, sizes: tuple[int, int], more: str = "") -> str:
        return add(name, kind, source, "input-dim={} output-dim={} ".format(*sizes) + more)

    def activate(name: str, source: str) -> str:
        relu = add(f"{name}.relu", "RectifiedLinear", source, "dim=1536")
        return add(f"{name}.batchnorm", "BatchNorm", relu, "dim=1536")

    spliced = "Append(Offset(input, -1), input, Offset(input, 1), ReplaceIndex(ivector, t, 0))"
    last = activate("tdnn1", linear("tdnn1.affine", "NaturalGradientAffine", spliced, (220, 1536)))
    for number, stride in enumerate([1, 1, 1, 0] + [3] * 12, 2):
        name = f"tdnnf{number}"
        back, ahead = (
            f"time-offsets={each if stride else 0}" for each in (f"-{stride},0", f"0,{stride}")
        )
        narrow = linear(f"{name}.linear", "Tdnn", last, (1536, 160), f"{back} use-bias=false")
        wide = activate(name, linear(f"{name}.affine", "Tdnn", narrow, (160, 1536), ahead))
        last = add(f"{name}.noop", "NoOp", f"Sum(Scale(0.75, {last}), {wide})", "dim=1536")
    shared = linear("prefinal-l", "Linear", last, (1536, 256))
    for name in ("output", "output-xent"):
        wide = activate(name, linear(f"{name}.wide", "NaturalGradientAffine", shared, (256, 1536)))
        narrow = add(
            f"{name}.norm",
            "BatchNorm",
            linear(f"{name}.narrow", "Linear", wide, (1536, 256)),
            "dim=256",
        )
        last = linear(
            f"{name}.affine", "NaturalGradientAffine", narrow, (256, pdfs), "param-stddev=0.01"
        )
        lines.append(f"output-node name={name} input={last}")
    return "\n".join(lines) + "\n"


@torch.inference_mode()
def time_network(title: str, model: Path, table: str, batch_size: int, rounds: int) -> None:
    network = kaldi.load_nnet(model, frame_subsampling_factor=3)
    ivector = torch.ones(1, network.ivector_dim) if network.ivector_dim else None
    frames = {key: len(matrix) for key, matrix in kaldi.read_table(table)}
    write("ark:ivectors.ark", ((key, np.ones(network.ivector_dim, np.float32)) for key in frames))

    def outputs() -> Iterable[tuple[str, torch.Tensor]]:
        pairs = sorted(kaldi.read_table(table), key=lambda pair: len(pair[1]))
        for batch in chunked(pairs, batch_size):
            lengths = torch.tensor([len(matrix) for _, matrix in batch])
            padded = collate_frames([torch.from_numpy(matrix) for _, matrix in batch])
            results = network(padded, ivector, lengths), network.output_lengths(lengths)
            yield from ((key, rows[:n]) for (key, _), rows, n in zip(batch, *results, strict=True))

    flags = "--use-gpu=no --frame-subsampling-factor=3" + " --ivectors=ark:ivectors.ark" * bool(
        network.ivector_dim
    )
    commands = [
        f"nnet3-compute {flags} --frames-per-chunk={chunk} {model} {{}} ark:/dev/null"
        for chunk in (50, 150, 1500)
    ]
    mine, *theirs = beside_kaldi(lambda: write("ark:/dev/null", outputs()), commands, table, rounds)
    programs.run(commands[-1].format(table).replace("/dev/null", "out.ark"))
    expected = kaldi.open_table("ark:out.ark")
    gap = max(np.abs(output.numpy() - expected[key]).max() for key, output in outputs())
    ratios = " | ".join(f"{each / mine:.2f}" for each in theirs)
    print(f"| {title} | {sum(frames.values()) / 100 / mine:,.0f} | {ratios} | {gap:.0e} |")


def time_loading(model: Path) -> None:
    runs = [subprocess.check_output([sys.executable, "-c", _LOAD, model]).split() for _ in range(3)]
    seconds, importing, memory = np.median(np.array(runs, float), axis=0)
    size = model.stat().st_size
    print(
        f"\n{model.name}, {size / 1e6:.0f} MB: loads in {seconds:.2f} s after {importing:.2f} s of "
        f"imports, and takes {memory / size:.2f} times its size."
    )


def main(folder: Path) -> None:
    chain = folder / "fixtures/kaldi/an4-chain"
    paths = sorted((folder / "data/an4/audio").glob("*/*.flac"))
    speech = np.concatenate([audio.read(path)[0] for path in paths])
    clips = speech[: CLIPS * CLIP_SECONDS * RATE].reshape(CLIPS, -1)
    write("ark:wav.ark", ((f"u{k}", kaldi.Wave(clip, RATE)) for k, clip in enumerate(clips)))
    parts = sys.argv[1:] or ["mfcc", "tables", "networks", "loading"]
    if "mfcc" in parts:
        time_mfcc(chain / "conf/mfcc.conf", CLIPS * CLIP_SECONDS)
    options = kaldi.read_conf(chain / "conf/mfcc.conf")
    hires = {key: features.mfcc(*wave, **options) for key, wave in kaldi.read_table("ark:wav.ark")}
    if "tables" in parts:
        time_tables(hires)
    if "networks" in parts:
        programs.make_nnet3(tdnnf_config(), "tdnnf.raw", seed=0)
        write(
            "ark:long.ark",
            ((key, features.sliding_cmvn(hires[key]) / 10) for key in list(hires)[:8]),
        )
        programs.run(
            "apply-cmvn --utt2spk=ark:utt2spk ark:cmvn.ark ark:feats_compressed.ark "
            f"ark:{Path('an4.ark').absolute()}",
            chain / "test",
        )
        print("\n| Network | times real time | times Kaldi, chunks of 50 | 150 | whole | gap |")
        print("|---|--:|--:|--:|--:|--:|")
        for size, title in ((1, "one at a time"), (8, "8 at a time")):
            time_network(
                f"an4-chain, AN4's test set, {title}", chain / "final.mdl", "ark:an4.ark", size, 11
            )
        time_network("LibriSpeech TDNN-F, 12 s at a time", Path("tdnnf.raw"), "ark:long.ark", 1, 5)
    if "loading" in parts:
        programs.make_nnet3(tdnnf_config(pdfs=17_500), "large.raw", seed=0)
        time_loading(Path("large.raw"))


if __name__ == "__main__":
    restart_under_fair_conditions()
    if not programs.INSTALLED:
        sys.exit(programs.ADVICE)
    data = data_folder().resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(data)

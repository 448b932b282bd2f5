"""Files that real Kaldi wrote, with what it computed from them."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from harken import audio, features, kaldi

pytestmark = pytest.mark.full

FIXTURES = Path(os.environ.get("HARKEN_TEST_DATA", "../shared")).resolve() / "fixtures/kaldi"


def cases(folder):
    path = FIXTURES / folder / "cases.json"
    listed = json.loads(path.read_text())["cases"] if path.exists() else []
    return [pytest.param(case, id=case["name"]) for case in listed]


@pytest.mark.parametrize("case", cases("tables"))
def test_tables_are_read_as_kaldi_reads_them(case, monkeypatch, capsysbinary):
    monkeypatch.chdir(FIXTURES / "tables")
    name, expected = case["read"], Path(case["expected"])
    is_table = name.startswith(("ark:", "scp:"))
    values = dict(kaldi.read_table(name)) if is_table else {"value": kaldi.read_object(name)}
    if case["kind"] == "fst":
        fst = values["value"]
        assert fst.to_text() == expected.read_text()
        assert (fst.start, fst.num_states, len(fst.arcs)) == (2, 5, 6)
    elif expected.suffix == ".txt":
        with kaldi.TableWriter("ark,t:-") as writer:
            for key, value in values.items():
                writer.write(key, value)
        assert capsysbinary.readouterr().out == expected.read_bytes()
    else:
        assert list(values) == case["keys"]
        for key, wanted in np.load(expected).items():
            value = values[key]
            if case["kind"] == "wave":
                assert value.sample_rate == case["sample_rates"][key]
                value = value.samples
            assert value.shape == wanted.shape
            np.testing.assert_array_equal(value.astype(wanted.dtype), wanted)
    if is_table and case["kind"] in ("matrix", "vector", "int-vector"):
        table = kaldi.open_table(name)
        for key in reversed(values):
            np.testing.assert_array_equal(table[key], values[key])


@pytest.mark.parametrize(
    ("source", "target", "method"),
    [
        *[(f"{name}.ark", f"ark,scp:{name}.ark,{name}.scp", None) for name in ("fm", "fv", "iv")],
        *[
            (f"{name}.ark", f"ark,scp:{name}.ark,{name}.scp", None)
            for name in ("cmvn", "post", "wav")
        ],
        *[(f"{name}.ark", f"ark,t:{name}.txt", None) for name in ("fv", "iv", "post", "empty")],
        *[(f"{name}.ark", f"ark:{name}.ark", None) for name in ("len", "empty", "fsts")],
        *[("fm.ark", f"ark,scp:cm{k}.ark,cm{k}.scp", k) for k in (1, 2, 3, 5)],
        *[(f"cm{k}_source.ark", f"ark:cm{k}.ark", k) for k in (4, 6, 7)],
        ("fm.ark", "ark,t,scp:fm.txt,fm_text.scp", None),
        ("cm_const.ark", "ark:cm_const.ark", 2),
        ("empty.ark", "ark,scp:empty_cm.ark,empty_cm.scp", 1),
    ],
)
def test_tables_are_written_byte_for_byte(
    source, target, method, outside_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with kaldi.TableWriter(target, compression_method=method) as writer:
        for key, value in kaldi.read_table(f"ark:{FIXTURES / 'tables' / source}"):
            writer.write(key, value)
    for name in target.partition(":")[2].split(","):
        assert Path(name).read_bytes() == (FIXTURES / "tables" / name).read_bytes()


def load_case(case, form="model"):
    """Return the case's network, and the inputs of each utterance."""
    command, options = case["command"], dict(case["options"])
    for flag in ("feature-transform", "class-frame-counts"):
        if match := re.search(rf"--{flag}=(\S+)", command):
            options[flag.replace("-", "_")] = FIXTURES / "nnet" / match[1]
    network = kaldi.load_nnet(FIXTURES / "nnet" / case["files"][form], **options)
    tables = [case["files"]["feats"], *re.findall(r"ivectors=ark:(\S+)", command)]
    tables = [kaldi.open_table(f"ark:{FIXTURES / 'nnet' / name}") for name in tables]
    return network, {key: [torch.from_numpy(table[key]) for table in tables] for key in tables[0]}


@pytest.mark.parametrize("form", ["model", "model_text"])
@pytest.mark.parametrize("case", cases("nnet"))
@torch.no_grad()
def test_networks_compute_what_kaldi_does_alone_and_in_a_padded_batch(case, form):
    network, inputs = load_case(case, form)
    expected = np.load(FIXTURES / "nnet" / case["expected"])
    lengths = torch.tensor([len(each[0]) for each in inputs.values()])
    padded = [
        torch.nn.utils.rnn.pad_sequence(list(column), batch_first=True, padding_value=np.nan)
        for column in zip(*inputs.values(), strict=True)
    ]
    batch = network(*padded, lengths=lengths)
    for row, count, key in zip(batch, network.output_lengths(lengths), inputs, strict=True):
        alone = network(*(each[None] for each in inputs[key]))[0]
        wanted = expected[key] if key in expected else np.empty((0, network.output_dim))
        for actual in (alone, row if network.options.xvector else row[:count]):
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(actual, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "info", sorted(FIXTURES.glob("nnet/*/info.txt")), ids=lambda p: p.parent.name
)
def test_inspect_gives_the_figures_of_nnet3_info(info, harken_cli):
    (model,) = [*info.parent.glob("final.raw"), *info.parent.glob("final.mdl")]
    facts = json.loads(harken_cli("inspect", model, "--json").out)
    stated = dict(re.findall(r"^([\w-]+): (\d+)", info.read_text(), re.MULTILINE))
    assert [facts["left_context"], facts["right_context"], facts["parameters"]] == [
        int(stated[key]) for key in ("left-context", "right-context", "num-parameters")
    ]


@pytest.mark.parametrize(
    "expected", sorted(FIXTURES.glob("**/tid2pdf.npy")), ids=lambda path: path.parent.name
)
def test_transition_ids_lead_to_kaldis_pdfs(expected):
    folder = expected.parent.parent if expected.parent.name == "expected" else expected.parent
    assert (folder / "final.mdl").exists()
    for model in folder.glob("final.mdl*"):
        np.testing.assert_array_equal(kaldi.read_transition_model(model).pdfs, np.load(expected))


def compute_features(case):
    folder, kind, options = FIXTURES / "features", case["kind"], case["options"]
    if "wav" in case["files"]:
        samples, rate = audio.read(folder / case["files"]["wav"])
        if kind == "pitch-processed":
            return features.process_pitch(features.pitch(samples, rate), **options)
        return getattr(features, kind)(samples, rate, **options)
    stored = {
        name: kaldi.open_table(f"ark:{folder / name}.ark")["utt"]
        for name in ("mfcc", "pitch", "cmvn")
    }
    function, *inputs = {
        "add-deltas": (features.add_deltas, "mfcc"),
        "apply-cmvn": (features.apply_cmvn, "mfcc", "cmvn"),
        "apply-cmvn-sliding": (features.sliding_cmvn, "mfcc"),
        "splice-feats": (features.splice, "mfcc"),
        "process-kaldi-pitch-feats": (features.process_pitch, "pitch"),
    }[kind]
    return function(*(stored[name] for name in inputs), **options)


@pytest.mark.parametrize("case", [each for each in cases("features") if "plp" not in each.id])
def test_features_are_kaldis(case):
    actual, expected = compute_features(case), np.load(FIXTURES / "features" / case["expected"])
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    if case["kind"] == "spectrogram":
        # In a bin a million times weaker than its frame, single precision leaves few digits.
        peak = expected.max(axis=1, keepdims=True)
        np.testing.assert_allclose(
            np.exp((actual - peak) / 2), np.exp((expected - peak) / 2), atol=3e-6
        )
    else:
        np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=1e-5)


@torch.no_grad()
def test_from_recordings_to_a_real_chain_models_output(outside_data, monkeypatch):
    monkeypatch.chdir(FIXTURES / "an4-chain")
    network = kaldi.load_nnet("final.mdl", frame_subsampling_factor=3)
    speakers = kaldi.open_table("ark:test/utt2spk", "token")
    statistics = kaldi.open_table("ark:test/cmvn.ark")
    mfcc, outputs = np.load("expected/mfcc.npz"), np.load("expected/nnet-output.npz")
    for key, wave in kaldi.read_table("scp:test/wav3.scp"):
        ours = features.mfcc(*wave, **kaldi.read_conf("conf/mfcc.conf"))
        np.testing.assert_allclose(ours, mfcc[key], atol=2e-3)
        for frames, tolerance in ((mfcc[key], 1e-4), (ours, 1e-3)):
            normalised = features.apply_cmvn(
                frames, statistics[speakers[key]], **kaldi.read_conf("cmvn_opts")
            )
            np.testing.assert_allclose(
                network(normalised[None])[0].detach(), outputs[key], atol=tolerance
            )

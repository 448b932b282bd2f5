import sys

import numpy as np
import onnxruntime
import pytest
import torch

from harken import HarkenError, kaldi
from harken.export import export_nnet, onnx_files
from harken.kaldi.nnet import products
from tests.kaldi import test_fixtures
from tests.kaldi.shapes import MADE
from tests.kaldi.test_networks import CASES

QUICK = "tdnn-1.ark"


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            case, id=case["expected"], marks=[] if case["expected"] == QUICK else pytest.mark.full
        )
        for case in CASES
        if case["expected"] in (QUICK, "recurrent-2.ark") or not case["options"]
    ],
)
def test_onnx_runtime_gives_kaldis_outputs(case, harken_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(products, "MIN_WEIGHTS_TO_CONVOLVE", 61)  # so that both ways are used
    settings = [f"{name}={value}" for name, value in case["options"].items()]
    with_lengths = ["--with-lengths"] if case["model"] == "recurrent" else []
    model, out = MADE / f"{case['model']}.raw", tmp_path / "model.onnx"
    assert "is within" in harken_cli("export", model, out, *settings, *with_lengths).out
    assert str(MADE.parents[2]).encode() not in out.read_bytes()
    session = onnxruntime.InferenceSession(out)
    assert session.get_inputs()[0].shape == ["batch", "time", 6]
    features, ivectors = (
        kaldi.open_table(f"ark:{MADE / name}.ark") for name in ("feats", "ivectors")
    )
    for key, expected in kaldi.read_table(f"ark:{MADE / case['expected']}"):
        padded = np.pad(features[key], [(0, 9 * len(with_lengths)), (0, 0)])
        inputs = {"features": padded, "ivector": ivectors[key], "lengths": len(features[key])}
        feed = {each.name: np.array([inputs[each.name]]) for each in session.get_inputs()}
        np.testing.assert_allclose(
            session.run(None, feed)[0][0, : len(expected)], expected, atol=1e-4
        )


@pytest.mark.full
@pytest.mark.parametrize(
    "case",
    [
        each
        for each in test_fixtures.cases("nnet")
        if each.id.endswith(("online", "embedding", "nopad"))
    ],
)
def test_the_other_ways_of_running_export_too(case, tmp_path):
    model = test_fixtures.FIXTURES / "nnet" / case["files"]["model"]
    assert export_nnet(model, tmp_path / "model.onnx", **case["options"]) < 1e-4


def test_an_export_that_differs_is_not_written(tmp_path):
    class Fickle(torch.nn.Module):
        def forward(self, values):
            return values * (2 if torch.compiler.is_exporting() else 3)

    inputs = {"values": torch.ones(2)}
    with pytest.raises(HarkenError, match="differs from PyTorch by 1 on"):
        onnx_files.write_checked(
            Fickle(), tmp_path / "m.onnx", inputs, {"values": {0: "n"}}, [inputs], {}
        )
    assert not list(tmp_path.iterdir())


def test_refusals(harken_cli, tmp_path, monkeypatch):
    model = MADE / "tdnn.raw"
    assert "is no .onnx file" in harken_cli("export", model, model, status=1).err
    assert "unknown key" in harken_cli("export", model, "m.onnx", "with_lengths=1", status=1).err
    assert "holds no config.yaml" in harken_cli("export", tmp_path, "m.onnx", status=1).err
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in harken_cli("export", model, tmp_path / "m.onnx", status=1).err

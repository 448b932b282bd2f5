"""Write tiny checkpoints, and their outputs, with WeNet's and PaddleSpeech's own model code.

    python scripts/make_foreign_fixtures.py wenet PATH/TO/wenet
    python scripts/make_foreign_fixtures.py paddle PATH/TO/PaddleSpeech

The second needs `pip install paddlepaddle pyyaml`. The weights are random.
"""

import json
import sys
import types
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import yaml

MADE = Path(__file__).parent.parent / "tests/importers/made"
BINS, TOKENS = 16, ["<blank>", "<unk>", "<space>", "a", "b", "c", "<eos>"]
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(8, 3, (1, 70, BINS)).astype(np.float32)
INPUTS = np.array([[len(TOKENS) - 1, 3, 2, 5, 4]])
SUMS = {
    "mean_stat": RANDOM.uniform(70, 90, BINS).round(2).tolist(),
    "var_stat": RANDOM.uniform(850, 1000, BINS).round(2).tolist(),
    "frame_num": 10,
}
BLOCKS = {"attention_heads": 2, "linear_units": 12, "num_blocks": 2}
ENCODER = BLOCKS | {"output_size": 8}
CAUSAL = {"causal": True, "cnn_module_norm": "layer_norm", "cnn_module_kernel": 4}


def only_the_models(root: Path, packages: list[str], absent: list[str]) -> None:
    """Their packages' own imports would need audio libraries and native decoders."""
    for name in packages:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")))]
    sys.modules |= {name: mock.MagicMock() for name in absent}


def random_like(name: str, shape: Any) -> np.ndarray:
    is_scale = name.endswith(("_variance", "running_var", "istd"))
    return (RANDOM.uniform(0.5, 2, shape) if is_scale else RANDOM.normal(0, 0.4, shape)).astype(
        "f4"
    )


def write(name: str, config: dict[str, Any], outputs: dict[str, Any]) -> None:
    file = "train.yaml" if name.startswith("wenet") else "model.yaml"
    (MADE / name / file).write_text(yaml.safe_dump(config, default_flow_style=None))
    arrays = {key: value.numpy() for key, value in outputs.items()}
    np.savez(MADE / name / "expected.npz", features=FEATURES, inputs=INPUTS, **arrays)


def make_wenet(root: Path) -> None:
    import torch

    packages = ["wenet", "wenet.models", "wenet.models.transformer", "wenet.utils"]
    only_the_models(
        root, packages, ["whisper", "whisper.tokenizer", "wenet.models.squeezeformer.conv2d"]
    )
    from wenet.models.transformer import cmvn, ctc, decoder, encoder

    for layer in ("conv2d6", "conv2d8"):
        own = ENCODER | {"input_layer": layer, "num_blocks": 1}
        model = torch.nn.Module()
        sums = cmvn.GlobalCMVN(torch.zeros(BINS), torch.ones(BINS))
        model.encoder = encoder.ConformerEncoder(BINS, global_cmvn=sums, **own)
        model.decoder = decoder.BiTransformerDecoder(len(TOKENS), 8, **BLOCKS)
        model.ctc = ctc.CTC(len(TOKENS), 8)
        weights = {key: each for key, each in model.state_dict().items() if key[-3:] != ".pe"}
        for key, each in weights.items():
            each.copy_(torch.tensor(random_like(key, each.shape)))
        (folder := MADE / f"wenet-{layer}").mkdir(parents=True, exist_ok=True)
        torch.save(weights, folder / "final.pt")
        units = [*TOKENS[:2], "▁", *TOKENS[3:-1], "<sos/eos>"]
        (folder / "units.txt").write_text("".join(f"{u} {n}\n" for n, u in enumerate(units)))
        with torch.no_grad():
            frames, mask = model.eval().encoder(torch.tensor(FEATURES), torch.tensor([70]))
            logits = model.decoder.left_decoder(
                frames, mask, torch.tensor(INPUTS), torch.tensor([5])
            )
            outputs = {"ctc": model.ctc.log_softmax(frames), "decoder": logits[0]}
        data = {"fbank_conf": {"num_mel_bins": BINS}}
        write(
            folder.name,
            {"encoder_conf": own, "decoder_conf": BLOCKS, "dataset_conf": data},
            outputs,
        )


def paddle_configs() -> dict[str, dict[str, Any]]:
    u2 = {"encoder": "conformer", "decoder": "transformer", "decoder_conf": BLOCKS}
    ds2 = {"num_conv_layers": 2, "num_rnn_layers": 2, "rnn_layer_size": 4, "blank_id": 0}
    return {
        "u2": u2 | {"encoder_conf": ENCODER, "model_conf": {"ctc_weight": 0.3}},
        "u2pp": u2
        | {
            "encoder_conf": ENCODER | CAUSAL,
            "decoder": "bitransformer",
            "decoder_conf": BLOCKS | {"r_num_blocks": 1},
            "model_conf": {"ctc_weight": 0.3, "reverse_weight": 0.3},
        },
        "st": u2
        | {
            "encoder": "transformer",
            "encoder_conf": ENCODER,
            "model_conf": {"asr_weight": 0.5, "ctc_weight": 0.3},
            "cmvn_file": "data/mean_std.json",
            "cmvn_file_type": "json",
        },
        "lstm": ds2
        | {
            "rnn_direction": "forward",
            "use_gru": False,
            "num_fc_layers": 0,
            "fc_layers_size_list": -1,
        },
        "gru": ds2
        | {
            "rnn_direction": "bidirect",
            "use_gru": True,
            "num_fc_layers": 2,
            "fc_layers_size_list": [6, 5],
        },
    }


def make_paddle(root: Path) -> None:
    import paddle

    absent = [
        "typeguard",
        "loguru",
        "jsonlines",
        "textgrid",
        "six",
        "soundfile",
        "paddlespeech.audio.utils.log",
    ]
    absent += [f"paddlespeech.s2t.{each}" for each in ("utils.log", "decoders.ctcdecoder")]
    packages = ["paddlespeech", "paddlespeech.audio", "paddlespeech.audio.utils"]
    only_the_models(root, [*packages, "paddlespeech.s2t.models.ds2"], absent)
    from paddlespeech.s2t.models.ds2.deepspeech2 import DeepSpeech2Model
    from paddlespeech.s2t.models.u2.u2 import U2Model
    from paddlespeech.s2t.models.u2_st.u2_st import U2STModel

    mean = np.array(SUMS["mean_stat"]) / 10
    deviation = np.sqrt(np.array(SUMS["var_stat"]) / 10 - mean**2)
    given = paddle.to_tensor((FEATURES - mean) / deviation, "float32"), paddle.to_tensor([70])
    for name, config in paddle_configs().items():
        (folder := MADE / f"paddle-{name}").mkdir(parents=True, exist_ok=True)
        (MADE / "sums.json").write_text(json.dumps(SUMS))
        own = json.loads(json.dumps(config)) | {"input_dim": BINS, "output_dim": len(TOKENS)}
        if "rnn_layer_size" in own:
            model = DeepSpeech2Model.from_config(mock.Mock(**own, get={}.get))
        else:
            own |= {"cmvn_file": own.get("cmvn_file") and str(MADE / "sums.json")}
            model = (U2STModel if name == "st" else U2Model)(own)
        (MADE / "sums.json").unlink()
        for key, each in model.state_dict().items():
            each.set_value(random_like(key, each.shape))
        paddle.save(model.state_dict(), str(folder / "avg_1.pdparams"))
        model.eval()
        with paddle.no_grad():
            frames, mask, *_ = model.encoder(*given)
            if "rnn_layer_size" in own:
                outputs = {"ctc": model.decoder.log_softmax(frames)}
            else:
                heads = {"decoder": getattr(model.decoder, "left_decoder", model.decoder)}
                if name == "st":
                    heads = {"decoder": model.st_decoder, "transcript_decoder": model.decoder}
                if name == "u2pp":
                    heads["reverse_decoder"] = model.decoder.right_decoder
                tokens = paddle.to_tensor(INPUTS), paddle.to_tensor([5])
                outputs = {key: head(frames, mask, *tokens)[0] for key, head in heads.items()}
                outputs["transcript_ctc" if name == "st" else "ctc"] = model.ctc.log_softmax(frames)
        steps = [{"type": "fbank_kaldi", "n_mels": BINS}, {"type": "cmvn_json", "cmvn_path": SUMS}]
        data = {
            "vocab_filepath": TOKENS,
            "unit_type": "char",
            "preprocess_config": {"process": steps},
        }
        write(folder.name, json.loads(json.dumps(config | data)), outputs)


if __name__ == "__main__":
    {"wenet": make_wenet, "paddle": make_paddle}[sys.argv[1]](Path(sys.argv[2]))

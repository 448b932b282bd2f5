import json

import numpy as np
import pytest
import torch

from harken.evaluation import evaluate
from harken.losses.sequence import ctc_loss, smoothed_cross_entropy
from harken.models.layers.decoder import teacher_forcing
from harken.models.network import load_network
from harken.models.opening import open_model
from harken.recognizer import load
from harken.search import DecodeOptions

pytestmark = pytest.mark.full


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name", ["transformer-random", "conformer-random", "an4-u2pp"])
@torch.no_grad()
def test_wenets_weights_give_wenets_outputs(outside_data, name):
    folder = outside_data / "fixtures/wenet" / name
    network = load_network(open_model(folder), "cpu")
    stored = {key: torch.tensor(array) for key, array in np.load(folder / "expected.npz").items()}
    frames, lengths = network.encoder(stored["feats"], stored["feats_lengths"])
    close(frames[0], stored["encoder_out"][0])
    close(frames[1, : lengths[1]], stored["encoder_out_last_alone"][0, : lengths[1]])
    close(network.ctc(frames[0]).log_softmax(-1), stored["ctc_log_probs"][0])
    if name == "an4-u2pp":
        for key, chunks in {
            "4_left-1": (4, None),
            "4_left2": (4, 2),
            "16_left-1": (16, None),
        }.items():
            chunked, _ = network.encoder(stored["feats"], stored["feats_lengths"], *chunks)
            close(chunked[0], stored[f"chunk{key}"][0])

    labels, losses = stored["targets"].long(), []
    for prefix, decoder in [("", network.decoder), ("r_", network.reverse_decoder)]:
        if decoder:
            inputs, targets = teacher_forcing(labels, network.end_id, reverse=bool(prefix))
            assert inputs.tolist() == stored[f"{prefix}decoder_in"].tolist()
            logits, _ = decoder(inputs, decoder.project_memory(frames, lengths))
            close(logits[0].log_softmax(-1), stored[f"{prefix}decoder_log_probs"][0])
            losses.append(
                smoothed_cross_entropy(stored[f"{prefix}decoder_log_probs"], targets, 0.1)
            )
    close(losses[0].lerp(losses[-1], 0.3) / 2, stored["loss_att"].float())
    ctc = ctc_loss(
        stored["ctc_log_probs"], stored["encoder_lengths"], labels, stored["target_lengths"]
    )
    close(ctc / 2, stored["loss_ctc"].float())


@pytest.mark.parametrize(
    "method", ["ctc_greedy_search", "ctc_prefix_beam_search", "attention", "attention_rescoring"]
)
def test_batched_searches_give_wenets_hypotheses(outside_data, method):
    folder = outside_data / "fixtures/wenet/an4-u2pp"
    recognizer = load(folder, options=DecodeOptions(method=method))
    result = evaluate(recognizer, outside_data / "data/an4/test.jsonl")
    ours = dict(zip((each.id for each in result.utterances), result.hypotheses, strict=True))
    assert ours == json.loads((folder / "decoding.json").read_text())["hypotheses"][method]

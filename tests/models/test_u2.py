import itertools

import numpy as np
import pytest
import torch

from harken.features.front_end import Fbank
from harken.losses.sequence import ctc_loss, smoothed_cross_entropy
from harken.models.description import ModelSpec
from harken.models.layers.config import SubsamplingConfig
from harken.models.layers.convolution import Subsampling
from harken.models.layers.decoder import teacher_forcing
from harken.models.layers.feed_forward import Dropout
from harken.models.layers.masks import attention_mask, draw_chunks
from harken.models.layers.positions import rotate, rotations
from harken.models.network import build_network
from harken.models.u2.description import U2Description
from harken.recognizer import Recognizer
from harken.search import DecodeOptions
from harken.text.vocabulary import build_tokenizer, count_words

ENCODERS = {
    "transformer": {"kind": "transformer", "positions": "absolute"},
    "centred": {"causal": False, "conv_norm": "batch"},
    "causal": {},
    "rotary": {"positions": "rotary", "subsampling": {"padded": True}},
    "halved": {"subsampling": {"padded": True, "factor": 2}},
}


def make(encoder="causal", **changes):
    torch.manual_seed(0)
    sizes = {"feed_forward": 24, "blocks": 2, "dropout": 0}
    description = U2Description(
        encoder=sizes | {"width": 16, "conv_kernel": 5} | ENCODERS[encoder],
        decoder=sizes | {"reverse_blocks": 1, "frame_positions": True},
    ).changed(changes)
    tokenizer = build_tokenizer(count_words(["abcdef"]), "characters")
    spec = ModelSpec("u2", description, Fbank(num_mel_bins=23), tokenizer, DecodeOptions())
    network = build_network(spec).eval()
    with torch.no_grad():
        network.encoder.normalisation.mean.fill_(1)
        # Sharp outputs, so that the searches give long and varied transcripts.
        for layer in network.output_layers():
            layer.weight *= 6
    return spec, network


def features(*lengths):
    return [np.random.default_rng(n).normal(0, 3, (n, 23)).astype(np.float32) for n in lengths]


@pytest.mark.parametrize("chunks", [{}, {"chunk": 3}, {"chunk": 2, "left_chunks": 0}])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_padding_never_reaches_real_frames(encoder, chunks):
    spec, network = make(encoder)
    utterances, options = features(7, 8, 9, 10, 11, 33, 80), DecodeOptions(**chunks)
    together = network.encode(utterances, options)
    for row, frames in enumerate(utterances):
        alone = network.encode([frames], options).ctc_log_probs()[0]
        assert len(alone) == together.lengths[row] == spec.description.output_frames(len(frames))
        np.testing.assert_allclose(together.ctc_log_probs()[row, : len(alone)], alone, atol=1e-4)


@pytest.mark.parametrize("method", sorted({*U2Description.searches} - {"graph_search"}))
@pytest.mark.parametrize("encoder", ["centred", "rotary"])
def test_a_transcript_does_not_depend_on_its_batch(encoder, method):
    recognizer = Recognizer(*make(encoder), DecodeOptions(method=method, beam=4))
    utterances = features(50, 0, 7, 3, 90, 21, 22, 64)
    together = recognizer.transcribe_features(utterances)
    assert together == [recognizer.transcribe_features([frames])[0] for frames in utterances]
    assert len(set(together)) > 2


def test_padding_stays_out_of_batch_norm_in_training():
    _, network = make("centred", **{"encoder.dynamic_chunks": False})
    feats, lengths = torch.randn(2, 60, 23), torch.tensor([30, 19])
    padded, _ = network.train().encoder(feats, lengths)
    tight, _ = network.encoder(feats[:, :30], lengths)
    torch.testing.assert_close(padded[0, :6], tight[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("encoder", ["causal", "rotary"])
def test_a_chunk_does_not_hear_the_future(encoder):
    _, network = make(encoder)
    (frames,) = features(100)
    for chunk, unchanged in [(4, True), (None, False)]:
        whole, start = (
            network.encode([f], DecodeOptions(chunk=chunk)) for f in (frames, frames[:51])
        )
        assert torch.allclose(whole.frames[0, :12], start.frames[0, :12], atol=1e-4) == unchanged


def test_the_chunk_mask_is_what_its_definition_says():
    mask = attention_mask(torch.arange(9)[None] < 8, 2, 1)[0, 0]
    for query, key in itertools.product(range(8), range(9)):
        assert mask[query, key] == (key < 8 and 0 <= query // 2 - key // 2 <= 1)


def test_half_of_the_training_batches_get_chunks_of_1_to_25():
    torch.manual_seed(0)
    chunks = [draw_chunks(100, False)[0] for _ in range(2000)]
    assert set(chunks) == {None, *range(1, 26)}
    assert chunks.count(None) == pytest.approx(1000, abs=80)


def test_rotary_scores_depend_on_distance_alone_even_hours_in():
    heads = torch.randn(6, 8)
    early, late = (rotate(heads, rotations(start, 6, 8, "cpu")) for start in (0, 1_000_000))
    torch.testing.assert_close(early @ early.T, late @ late.T, atol=1e-4, rtol=0)
    assert not torch.allclose(early @ early.T, heads @ heads.T, atol=0.1)


def test_stepping_with_a_cache_scores_as_whole_transcripts_do():
    _, network = make()
    scorer = network.encode(features(30, 50), DecodeOptions()).scorer()
    sequences = [[(4, 5, 6), (7, 7, 3)], [(9, 8, 4), (5, 4, 4)]]
    paths = np.pad(np.reshape(sequences, (4, 3)), ((0, 0), (1, 1)), constant_values=scorer.end_id)
    state, totals, swap = scorer.init(2), np.zeros(4), np.array([1, 0, 3, 2])
    for position in range(4):
        (log_probs, tokens), state = scorer.step(state, paths[:, position], 100)
        totals += log_probs[tokens == paths[:, position + 1, None]]
        state, totals, paths = scorer.select(state, swap), totals[swap], paths[swap]
    np.testing.assert_allclose(totals, np.concatenate(scorer.score(sequences)), atol=1e-4)


def test_the_reverse_decoder_reads_each_transcript_backwards():
    inputs, targets = teacher_forcing(torch.tensor([[4, 5, 6], [7, -1, -1]]), 2, reverse=True)
    assert inputs.tolist() == [[2, 6, 5, 4], [2, 7, 2, 2]]
    assert targets.tolist() == [[6, 5, 4, 2], [7, 2, -1, -1]]


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_smoothed_loss_is_the_kl_divergence(smoothing):
    logits, targets = torch.randn(2, 3, 5), torch.tensor([[1, 4, 0], [2, -1, -1]])
    real = targets >= 0
    wanted = torch.full((4, 5), smoothing / 4).scatter(1, targets[real][:, None], 1 - smoothing)
    expected = torch.nn.functional.kl_div(logits[real].log_softmax(-1), wanted, reduction="sum")
    torch.testing.assert_close(smoothed_cross_entropy(logits, targets, smoothing), expected)


@pytest.mark.parametrize("labels", [[3], [3, 4], [3, 3], [3, 3, 3, 4, 4]])
def test_the_length_rule_is_exactly_where_ctc_becomes_infinite(labels):
    needed, target = U2Description().frames_needed(labels), torch.tensor([labels])
    for frames in (needed, needed - 1):
        loss = ctc_loss(
            torch.zeros(1, 9, 5), torch.tensor([frames]), target, torch.tensor([len(labels)])
        )
        assert loss.isfinite() == (frames == needed)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    values = torch.ones(100_001, 4, requires_grad=True)
    dropped = Dropout(0.1)(values)
    torch.testing.assert_close(
        (dropped == 0).float().mean(0), torch.full((4,), 0.1), atol=4e-3, rtol=0
    )
    assert dropped.mean().item() == pytest.approx(1, abs=3e-3)
    torch.testing.assert_close(torch.autograd.grad(dropped.sum(), values)[0], dropped)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_parameter_gets_a_finite_gradient(encoder):
    _, network = make(encoder, **{"encoder.dynamic_left_chunks": True})
    labels = torch.tensor([[4, 5, 6], [7, -1, -1]])
    for _ in range(6):
        losses = network.train()(
            torch.randn(2, 70, 23), torch.tensor([70, 9]), labels, torch.tensor([3, 1])
        )
        losses["loss"].backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in network.parameters())


@pytest.mark.parametrize("factor", [2, 4, 6, 8])
def test_wide_subsampling_has_the_values_and_gradients_of_plain_convolutions(factor):
    torch.manual_seed(0)
    layer = Subsampling(SubsamplingConfig(factor=factor, channels=128), 23, 8).double()
    features = torch.randn(2, 30, 23, dtype=torch.float64, requires_grad=True)
    image = features[:, None]
    for convolution in list(layer.children())[:-1]:
        image = convolution(image).relu()
    plain, ours = layer.out(image.transpose(1, 2).flatten(2)), layer(features)
    torch.testing.assert_close(ours, plain)
    inputs = [features, *layer.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), inputs) for each in (ours, plain))
    )


def test_the_length_normalised_loss_counts_each_end_as_a_token():
    labels, frames = torch.tensor([[3, 4, 5], [4, -1, -1]]), torch.randn(2, 9, 16)
    summed, normalised = (
        network.attention_loss(frames, torch.tensor([9, 7]), labels, network.decoder)
        for _, network in (make(length_normalized_loss=each) for each in (False, True))
    )
    torch.testing.assert_close(normalised / 2, summed / 6)  # for each utterance, and each token

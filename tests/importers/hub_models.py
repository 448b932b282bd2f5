"""Tiny hub models with random weights, written by `transformers`."""

import json

import tokenizers
import torch
import transformers

LETTERS = ["|", *"DOREMIFA", "[UNK]", "[PAD]"]  # the blank last, as most fine-tuned models have it
SPECIAL = ["endoftext", "startoftranscript", "en", "es", "translate", "transcribe"]
SPECIAL += ["startofprev", "nospeech", "notimestamps"]


def write_ctc(folder, kind="wav2vec2", spread=0.2, **changes):
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    sizes |= {"conv_dim": [16] * 3, "conv_kernel": [10, 8, 8], "conv_stride": [5, 8, 8]}
    sizes |= {
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 2,
        "initializer_range": spread,
    }
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(LETTERS), pad_token_id=len(LETTERS) - 1, **sizes | changes
    )
    torch.manual_seed(0)
    transformers.AutoModelForCTC.from_config(config).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({each: id for id, each in enumerate(LETTERS)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(
        folder / "vocab.json", unk_token="[UNK]", pad_token="[PAD]"
    )
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=bool(changes))
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
    return folder


def write_whisper(folder, spread=0.3, banned=250, added=(), dtype=None, generation=(), **changes):
    """Its window is two seconds. `changes` are to its configuration."""
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator([" do re mi fa"] * 3, show_progress=False)
    pieces.add_special_tokens([f"<|{name}|>" for name in SPECIAL])
    pieces.add_tokens(list(added))
    ids = {name: pieces.token_to_id(f"<|{name}|>") for name in SPECIAL}
    ends = dict.fromkeys(("eos_token_id", "bos_token_id", "pad_token_id"), ids["endoftext"])
    ends["decoder_start_token_id"] = ids["startoftranscript"]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    sizes = {f"{side}_{name}": sizes[name] for side in ("encoder", "decoder") for name in sizes}
    sizes |= {"d_model": 32, "max_source_positions": 100, "max_target_positions": 16}
    config = transformers.WhisperConfig(
        **sizes | changes, init_std=spread, **ends, vocab_size=pieces.get_vocab_size()
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).to(dtype)
    stored = {
        "is_multilingual": True,
        "lang_to_id": {f"<|{name}|>": ids[name] for name in ("en", "es")},
        "task_to_id": {name: ids[name] for name in ("translate", "transcribe")},
        "no_timestamps_token_id": ids["notimestamps"],
        "prev_sot_token_id": ids["startofprev"],
        "suppress_tokens": [*range(0, banned, 2), *list(ids.values())[1:]],
        "begin_suppress_tokens": [*range(min(banned, 100)), ids["endoftext"]],
    }
    stored = {key: value for key, value in (stored | dict(generation)).items() if value is not None}
    model.generation_config = transformers.GenerationConfig(**ends, **stored)
    model.save_pretrained(folder, max_shard_size="60KB")
    pieces.save(str(folder / "tokenizer.json"))
    return folder


def write_parakeet(folder, kind="tdt", **changes):
    """As the published ones: the transducer has no biases, and the CTC model scales its input."""
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    pieces.decoder = tokenizers.decoders.Metaspace()
    learner = tokenizers.trainers.BpeTrainer(special_tokens=["<unk>"], show_progress=False)
    pieces.train_from_iterator(["do re mi fa"] * 3, learner)
    pieces.add_special_tokens(["<pad>"])
    blank, is_tdt = pieces.token_to_id("<pad>"), kind == "tdt"
    encoder = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    encoder |= {"intermediate_size": 48, "subsampling_conv_channels": 4, "num_mel_bins": 32}
    encoder |= dict.fromkeys(["attention_bias", "convolution_bias", "scale_input"], not is_tdt)
    shared = {"encoder_config": encoder | changes, "vocab_size": blank + 1, "pad_token_id": blank}
    if is_tdt:
        config = transformers.ParakeetTDTConfig(
            **shared, blank_token_id=blank, decoder_hidden_size=16
        )
        model = transformers.ParakeetForTDT(config)
        model.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=blank,
            pad_token_id=blank,
            suppress_tokens=list(range(blank + 1, blank + 6)),
        )
    else:
        model = transformers.ParakeetForCTC(transformers.ParakeetCTCConfig(**shared))
    torch.manual_seed(0)
    for name, values in model.state_dict().items():
        if name.endswith("running_var") or ("norm" in name and name.endswith("weight")):
            values.uniform_(0.5, 1.5)
        elif values.is_floating_point():
            values.normal_(0, 0.1 if values.dim() == 1 else 1.5 * values[0].numel() ** -0.5)
    model.save_pretrained(folder)
    transformers.ParakeetFeatureExtractor(32).save_pretrained(folder)
    pieces.save(str(folder / "tokenizer.json"))
    return folder

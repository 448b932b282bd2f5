"""Model folders of each family with random weights, whose transcripts are sensitive nonsense."""

import torch

from harken.models.description import WEIGHTS_FILE, ModelSpec, TrainingInputs
from harken.models.folder import save_spec
from harken.models.network import build_network
from harken.models.tensor_files import write_tensors
from harken.text import make_tokenizer
from harken.training.config import Recipe
from tests.training.test_families import SETTINGS

TEXT = "do re mi fa"


def write_untrained(folder, family, *settings):
    rate = [] if family == "u2_kaldi" else ["features.sample_frequency=8000"]
    config = Recipe.load(
        f"{family}-small", [*SETTINGS[family], *rate, "decode.vad=false", *settings]
    ).config
    sources = TrainingInputs([TEXT].__iter__, [].__iter__, None, None, None, folder / "files")
    tokenizer = config.model.make_tokenizer(sources) or make_tokenizer([TEXT], "words")
    (folder / "files").mkdir(parents=True)
    config.model.make_files(sources, tokenizer)
    files = config.model.find_files(folder / "files")
    spec = ModelSpec(family, config.model, config.features, tokenizer, config.decode, files)
    torch.manual_seed(0)
    network = build_network(spec)
    network.encoder.normalisation.mean.fill_(10)
    network.encoder.normalisation.inverse_deviation.fill_(0.3)
    for layer in network.output_layers():
        torch.nn.init.normal_(layer.weight, std=0.3)
    save_spec(spec, folder)
    write_tensors(folder / WEIGHTS_FILE, network.state_dict())
    return folder

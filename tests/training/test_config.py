import pytest
import torch

from harken import tasks
from harken.errors import ConfigError
from harken.text import make_tokenizer
from harken.training.config import Recipe
from harken.training.data_loading import training_stages
from harken.training.recipe_files import presets


@pytest.mark.parametrize("name", sorted(presets().keys() - {"finetune"}))
def test_every_preset_is_valid_and_has_a_trainer_and_a_tester(name):
    family = Recipe.load(name).config.family
    assert issubclass(tasks.dynamic_import_trainer(family), tasks.Trainer)
    assert family == "lm" or issubclass(tasks.dynamic_import_tester(family), tasks.Tester)


def test_the_registry_refuses_what_is_not_there_or_not_a_tester():
    with pytest.raises(ValueError, match="'u2'"):
        tasks.dynamic_import_trainer("u3")
    with pytest.raises(ValueError, match="does not derive"):
        tasks.dynamic_import_tester("harken.tasks:Trainer")


def test_overrides_lie_over_the_file_and_the_file_over_its_preset(tmp_path):
    (tmp_path / "a.yaml").write_text("preset: u2-small\ntrain: {seed: 4, clip: 1}\ntrain.epochs: 9")
    recipe = Recipe.load(tmp_path / "a.yaml", ["train.seed=0", "train.learning_rate=1e-4"])
    train = recipe.config.train
    assert (train.seed, train.clip, train.epochs, train.learning_rate) == (0, 1, 9, 1e-4)
    assert train.optimizer == "muon"
    assert "data.units" in recipe.automatic and "train.epochs" not in recipe.automatic


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "'train.epoch'. Did you mean 'train.epochs'"),
        ("trian.epochs=3", "Did you mean 'train.epochs'"),
        ("epochs=3", "Did you mean 'train.epochs'"),
        ("model.decoder.head=2", "Did you mean 'model.decoder.heads'"),
        ("train.zzz=1", "Choose from: train.epochs"),
        ("train.epochs=-1", "train.epochs is -1.*greater than 0"),
        ("train.epochs=yes", "train.epochs: it takes no true"),
        ("train.seed=auto", "train.seed is 'auto'"),
        ("train.learning_rate=.nan", "finite"),
        ("train=3", "train is a group"),
        ("model.encoder.heads=5", "must divide"),
        ("decode.method=greedy", "no method 'greedy'"),
        ("features.num_mel_bins=5", "7 or more"),
        ("family=u3", "unknown family"),
        ("train.epochs", "KEY=VALUE"),
        ("augment.speeds=[1,", "Correct the YAML"),
    ],
)
def test_a_wrong_setting_is_named_with_a_way_out(override, message):
    with pytest.raises(ConfigError, match=message):
        Recipe.load("u2-small", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("family: u2\ntrain: {seed: 1}\ntrain: {clip: 2}", "line 3.*twice"),
        ("family: u2\ntrain:\n\tseed: 1", "line 3"),
        ("family: u2\ntrian: {}", "'trian'"),
        ("preset: u2-smal", "Did you mean 'u2-small'"),
        ("train: {seed: 1}", "names no preset"),
        ("- u2", "key: value"),
        ("family: u2\ntrain: &loop {again: *loop}", "deep"),
        ("family: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=rf"a\.yaml.*{message}"):
        Recipe.load(tmp_path / "a.yaml")


def test_time_masks_come_at_the_rate_that_is_set():
    settings = "augment.time_masks_per_second=0.5", "augment.time_mask_frames=10"
    config = Recipe.load("u2-small", [*settings, "augment.frequency_masks=0"]).config
    mask = training_stages(config, make_tokenizer(["a"]))[-1]
    (sample,) = mask([{"feat": torch.randn(20_000, 8), "__key__": "a", "__seed__": 0}])  # 200 s
    is_masked = (sample["feat"].std(1) == 0).int()
    assert 75 < (is_masked.diff() == 1).sum() <= 100  # a few have no width, or touch another

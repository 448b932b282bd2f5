"""Each family's trainer and tester. Its settings and network are in `harken.models`."""

from harken.tasks.tester import Tester
from harken.training.text_trainer import TextTrainer
from harken.training.trainer import Trainer


class DeepSpeech2Trainer(Trainer):
    families = ("ds2",)


class DeepSpeech2Tester(Tester, DeepSpeech2Trainer):
    pass


class U2Trainer(Trainer):
    families = ("u2", "u2_kaldi")


class U2Tester(Tester, U2Trainer):
    pass


class U2STTrainer(Trainer):
    """A batch's labels and their lengths are pairs, unless `asr_weight` is 0."""

    families = ("u2_st",)


class U2STTester(Tester, U2STTrainer):
    summary_suffix = ".bleu"

    def record(self, id: str, reference: str, hypothesis: str) -> dict[str, object]:
        return {"utt": id, "ref": reference, "hyp": hypothesis}


class TransducerTrainer(Trainer):
    families = ("transducer",)


class TransducerTester(Tester, TransducerTrainer):
    pass


class LfmmiTrainer(Trainer):
    families = ("lfmmi",)


class LfmmiTester(Tester, LfmmiTrainer):
    pass


class HubTrainer(Trainer):
    families = ("wav2vec2", "whisper")


class HubTester(Tester, HubTrainer):
    pass


class LanguageModelTrainer(TextTrainer):
    families = ("lm",)


ASRTransducerTask = TransducerTrainer  # ESPnet's name, for `build_collate_fn`

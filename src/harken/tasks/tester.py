import json
from pathlib import Path

from harken import files
from harken.errors import ConfigError
from harken.evaluation import Evaluation, evaluate
from harken.recognizer import Recognizer
from harken.training.trainer import Trainer


class Tester(Trainer):
    """Tests `args.checkpoint_path`, or else the run's final model. Builds no training loader."""

    summary_suffix = ".err"
    recognizer: Recognizer

    def setup(self) -> None:
        self.recognizer = self.load_recognizer()

    def run(self) -> None:
        raise ConfigError("A Tester does not train. Call run_test, or use the family's Trainer.")

    def run_test(self, corpus: str | Path | None = None) -> Evaluation:
        """Decode and score `corpus`, or `args.test`, with the recipe's `decode` settings.

        With `args.result_file`, write a JSON line for each utterance, and a summary beside it.
        """
        if not (corpus := corpus or self.args.test):
            raise ConfigError("There is nothing to test on. Give a corpus, or set args.test.")
        if not hasattr(self, "recognizer"):
            self.setup()
        if not self.args.result_file:
            return self.test(corpus)
        path = Path(self.args.result_file)
        stem = path if path.suffix == self.summary_suffix else path.with_suffix("")
        with files.Outputs("test", [corpus], overwrite=True) as outputs:
            outputs.file(path)
            outputs.file(summary := Path(f"{stem}{self.summary_suffix}"))
            evaluation = self.test(corpus)
            pairs = zip(evaluation.utterances, evaluation.hypotheses, strict=True)
            records = (self.record(each.id, each.text, hypothesis) for each, hypothesis in pairs)
            files.write_text(
                path, "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)
            )
            files.write_text(summary, json.dumps(evaluation.summary()))
        return evaluation

    def test(self, corpus: str | Path) -> Evaluation:
        return evaluate(self.recognizer, corpus, allow_commands=self.args.allow_commands)

    def record(self, id: str, reference: str, hypothesis: str) -> dict[str, object]:
        """One line of the result file."""
        tokens = self.recognizer.spec.tokenizer.encode(hypothesis)
        return {"utt": id, "refs": [reference], "hyps": [hypothesis], "hyps_tokenid": [tokens]}

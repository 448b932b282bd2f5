import json
from collections.abc import Callable
from pathlib import Path

from harken import files
from harken.errors import ConfigError
from harken.evaluation import Evaluation, evaluate
from harken.recognizer import Recognizer
from harken.training.task import Task


class Tester(Task):
    """Tests `args.checkpoint_path`, or else the run's final model. `harken test` runs one.

    Attributes:
        on_progress: is called with the number of utterances read so far.
    """

    recognizer: Recognizer
    on_progress: Callable[[int], object] | None = None

    def setup(self) -> None:
        """Load the model as `self.recognizer`."""
        self.recognizer = self.load_recognizer()

    @property
    def _translates(self) -> bool:
        return self.recognizer.spec.description.targets[0] == "translation"

    def run_test(self, corpus: str | Path | None = None) -> Evaluation:
        """Decode and score `corpus`, or `args.test`, with the recipe's `decode` settings.

        With `args.result_file`, write a JSON line for each utterance, and a summary beside it.
        """
        if not (corpus := corpus or self.args.test):
            raise ConfigError("There is nothing to test on. Give a corpus, or set args.test.")
        if "recognizer" not in vars(self):
            self.setup()
        if not self.args.result_file:
            return self.test(corpus)
        path = Path(self.args.result_file)
        suffix = ".bleu" if self._translates else ".err"
        summary = Path(f"{path if path.suffix == suffix else path.with_suffix('')}{suffix}")
        with files.Outputs("test", [corpus], overwrite=True) as outputs:
            outputs.file(path)
            outputs.file(summary)
            evaluation = self.test(corpus)
            pairs = zip(evaluation.utterances, evaluation.hypotheses, strict=True)
            records = (self.record(each.id, each.text, hypothesis) for each, hypothesis in pairs)
            lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            files.write_text(path, "".join(lines))
            files.write_text(summary, json.dumps(evaluation.summary()))
        return evaluation

    def test(self, corpus: str | Path) -> Evaluation:
        """Decode and score `corpus`. `run_test` calls this hook after `setup`."""
        return evaluate(
            self.recognizer,
            corpus,
            normalize=self.args.normalize,
            replace=self.args.replace,
            max_skipped=self.args.max_skipped,
            allow_commands=self.args.allow_commands,
            on_progress=self.on_progress,
        )

    def record(self, id: str, reference: str, hypothesis: str) -> dict[str, object]:
        if self._translates:
            return {"utt": id, "ref": reference, "hyp": hypothesis}
        tokens = self.recognizer.spec.tokenizer.encode(hypothesis)
        return {"utt": id, "refs": [reference], "hyps": [hypothesis], "hyps_tokenid": [tokens]}

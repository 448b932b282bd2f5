from pathlib import Path

from harken.evaluation import Evaluation, evaluate
from harken.recognizer import load
from harken.training.trainer import Trainer


class Tester(Trainer):
    """Tests a run's final model, and builds nothing that only training needs."""

    def run_test(self, corpus: str | Path) -> Evaluation:
        """Decode and score `corpus` with the recipe's `decode` settings."""
        recognizer = load(self.args.output, self.args.device, self.recipe.config.decode)
        return evaluate(recognizer, corpus, allow_commands=self.args.allow_commands)

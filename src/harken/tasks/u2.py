from harken.tasks.tester import Tester
from harken.training.trainer import Trainer


class U2Trainer(Trainer):
    """U2 and U2++ need nothing beyond the shared loop."""


class U2Tester(Tester, U2Trainer):
    """Tests them with any of their four searches."""

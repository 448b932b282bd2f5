"""The manual's examples, as tests read them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands_in(block):
    """The arguments of each `harken` command in a block of shell."""
    lines = block.replace("\\\n", " ").splitlines()
    found = (re.search(r"(?:^|\| |-m )harken (.*?)(?: > .*)?$", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]

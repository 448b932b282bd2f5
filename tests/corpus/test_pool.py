import subprocess
import sys

PROGRAM = """
import multiprocessing, os
from harken.corpus.pool import map_in_order

multiprocessing.set_start_method("forkserver")  # the default from Python 3.14
for value in "old", "new":
    os.environ["SETTING"] = value
    print(*map_in_order(os.getenv, ["SETTING"] * 2, jobs=2))
"""


def test_workers_see_the_environment_as_it_is_when_they_start():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=120)
    assert output.splitlines() == ["old old", "new new"]

"""Rerun benchmarks and write their output into the manual: python -m benchmarks [NAME [ARGUMENT…]]

Each has its place in the page, between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"
NEED_ARGUMENTS = (
    "accuracy",
    "adapting",
    "graphs",
    "language",
    "segmenting",
    "serving",
    "recordings",
    "speed",
    "start",
    "using",
    "whisper",
)


def write(name: str, output: str) -> None:
    before, mark, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    after = rest[rest.index("<!-- end -->") :]
    PAGE.write_text(f"{before}{mark}\n{output.strip()}\n\n{after}")


def main(arguments: list[str]) -> None:
    names = [each for each in re.findall(r"<!-- (\w+) -->", PAGE.read_text()) if each != "end"]
    if arguments and arguments[0] not in names:
        sys.exit(f"There is no benchmark {arguments[0]}. Choose from: {', '.join(names)}.")
    for name in arguments[:1] or [each for each in names if each not in NEED_ARGUMENTS]:
        print(f"benchmarks.{name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}", *arguments[1:]]
        print(output := subprocess.check_output(command, text=True))
        write(name, output)


if __name__ == "__main__":
    main(sys.argv[1:])

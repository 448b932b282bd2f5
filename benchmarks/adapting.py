"""The default model before and after `train finetune`: python -m benchmarks adapting FOLDER

FOLDER keeps the run and the transcripts. A run that is there is resumed.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import harken
from benchmarks.accuracy import records_of, transcribe, wer
from benchmarks.timing import data_folder
from harken import files

DEFAULT = "nvidia/parakeet-tdt-0.6b-v3"
SETS = "learners/test", "librispeech/test-other", "calls/utterances", "fleurs/test"


def heard_by(model: str, path: Path) -> dict[str, str]:
    if not path.exists():
        records = [record for name in SETS for record in records_of(name)]
        files.write_text(path, json.dumps(transcribe(harken.load(model), records), indent=0))
    return json.loads(path.read_text())


def main(folder: Path) -> None:
    data, run = data_folder() / "data/learners", folder / "run"
    if not (run / "model").exists():
        command = [sys.executable, "-m", "harken", "train", "finetune", "--init", DEFAULT]
        command += ["--train", data / "train.jsonl", "--dev", data / "dev.jsonl", "--out", run]
        subprocess.run(command, check=True, stdout=sys.stderr)
    both = heard_by(DEFAULT, folder / "before.json"), heard_by(str(run), folder / "after.json")
    trained, test = {each["text"] for each in records_of("learners/train")}, records_of(SETS[0])
    sets = {f"`{name}`": records_of(name) for name in SETS}
    new = [each for each in test if each["text"] not in trained]
    sets = (
        dict([next(iter(sets.items())), ("Of those, sentences that training never saw", new)])
        | sets
    )
    print("| | Utterances | WER before, % | WER after, % | Change, % of the errors |")
    print("|---|--:|--:|--:|--:|")
    for name, records in sets.items():
        before, after = (wer(records, heard) for heard in both)
        cells = (
            name,
            len(records),
            f"{before:.1f}",
            f"{after:.1f}",
            f"{100 * (after / before - 1):+.0f}",
        )
        print(f"| {' | '.join(map(str, cells))} |")
    print("\n| On `librispeech/test-other` | Before | After |\n|---|--:|--:|")
    texts = [" ".join(heard[each["id"]] for each in records_of(SETS[1])) for heard in both]
    for name, pattern in {"Capitals": "[A-Z]", "Commas": ",", "Ends of sentences": "[.?!]"}.items():
        print(f"| {name} | {' | '.join(str(len(re.findall(pattern, own))) for own in texts)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

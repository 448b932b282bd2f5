"""`lm`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken import files
from harken.cli import flags
from harken.cli.output import result


def lm(
    text: Annotated[
        str,
        Argument(help="A file with a sentence on each line, a corpus, or an ARPA file to prune."),
    ],
    out: Annotated[Path, Argument(help="The ARPA file to write; gzipped if it ends in .gz.")],
    order: Annotated[
        int, Option(min=1, max=10, help="Words in the longest n-grams of a text.")
    ] = 3,
    characters: Annotated[
        bool, Option("--characters", help="Take each character as a word, as for Chinese.")
    ] = False,
    prune: Annotated[
        int | None,
        Option(min=1, metavar="COUNT", help="Keep only so many n-grams: the most useful."),
    ] = None,
    overwrite: flags.Overwrite = False,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Estimate an n-gram language model, for --lm.

    Example: harken lm sentences.txt lm.arpa
    """
    from harken.corpus.sentences import read_sentences
    from harken.text import estimate_ngrams, read_arpa, write_arpa
    from harken.text.arpa import is_arpa
    from harken.text.pruning import prune_ngrams

    with flags.using_columns(column, text), files.Outputs("lm", [text], overwrite) as outputs:
        outputs.file(out)
        if is_arpa(Path(text)):
            model = read_arpa(text)
        else:
            sentences = read_sentences(text, allow_commands)
            model = estimate_ngrams(map(" ".join, sentences) if characters else sentences, order)
        write_arpa(model := prune_ngrams(model, prune) if prune else model, out)
    sizes = enumerate(zip(model.ends, model.ends[1:], strict=False), 1)
    result(f"{out}: " + ", ".join(f"{end - first:,} {n}-grams" for n, (first, end) in sizes))

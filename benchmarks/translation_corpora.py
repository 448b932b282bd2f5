"""Two small English-to-Spanish corpora: python -m benchmarks.translation_corpora OUT

`an4` has real speech and synthetic translations, made by the rules below. `prompts` has Asterisk's
telephone prompts with their real Spanish twins, and needs Debian's asterisk-core-sounds-en,
asterisk-core-sounds-en-wav and asterisk-core-sounds-es.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.small_corpora import PROMPTS, prompt_texts
from benchmarks.timing import data_folder


def _numbered(words: str, numbers: Iterable[int]) -> dict[str, int]:
    return dict(zip(words.split(), numbers, strict=True))


def _pairs(text: str) -> dict[str, str]:
    return {
        key: value.replace("_", " ") for key, value in (pair.split("=") for pair in text.split())
    }


UNITS = _numbered("ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE", range(1, 10))
TEENS = _numbered(
    "TEN ELEVEN TWELVE THIRTEEN FOURTEEN FIFTEEN SIXTEEN SEVENTEEN EIGHTEEN NINETEEN", range(10, 20)
)
TENS = _numbered("TWENTY THIRTY FORTY FIFTY SIXTY SEVENTY EIGHTY NINETY", range(20, 100, 10))
ORDINALS = _numbered(
    "FIRST SECOND THIRD FOURTH FIFTH SIXTH SEVENTH EIGHTH NINTH TENTH ELEVENTH TWELFTH THIRTEENTH "
    "FOURTEENTH FIFTEENTH SIXTEENTH SEVENTEENTH EIGHTEENTH NINETEENTH TWENTIETH THIRTIETH",
    [*range(1, 21), 30],
)
MONTHS = _pairs(
    "JANUARY=enero FEBRUARY=febrero MARCH=marzo APRIL=abril MAY=mayo JUNE=junio JULY=julio "
    "AUGUST=agosto SEPTEMBER=septiembre OCTOBER=octubre NOVEMBER=noviembre DECEMBER=diciembre"
)
WORDS = MONTHS | _pairs(
    "A=a B=be C=ce D=de E=e F=efe G=ge H=hache I=i J=jota K=ka L=ele M=eme N=ene O=o P=pe Q=cu "
    "R=erre S=ese T=te U=u V=uve W=uve_doble X=equis Y=i_griega Z=zeta YES=sí NO=no GO=vamos "
    "ENTER=introducir ERASE=borrar RUBOUT=tachar HELP=ayuda REPEAT=repetir STOP=alto "
    "START=empezar OH=cero ZERO=cero AND=y OF=de HALF=medio APOSTROPHE=apóstrofo AREA=área "
    "CODE=código HUNDRED=cien THOUSAND=mil"
)
BELOW_THIRTY = (
    "cero uno dos tres cuatro cinco seis siete ocho nueve diez once doce trece catorce quince "
    "dieciséis diecisiete dieciocho diecinueve veinte veintiuno veintidós veintitrés veinticuatro "
    "veinticinco veintiséis veintisiete veintiocho veintinueve"
)
SPANISH_TENS = "treinta cuarenta cincuenta sesenta setenta ochenta noventa"
SPANISH_HUNDREDS = (
    "ciento doscientos trescientos cuatrocientos quinientos seiscientos setecientos ochocientos "
    "novecientos"
)


def in_spanish(number: int) -> str:
    if number < 30:
        return BELOW_THIRTY.split()[number]
    if number < 100:
        head, rest = SPANISH_TENS.split()[number // 10 - 3], number % 10
        return f"{head} y {in_spanish(rest)}" if rest else head
    if number < 1000:
        head, rest = (
            "cien" if number == 100 else SPANISH_HUNDREDS.split()[number // 100 - 1],
            number % 100,
        )
    else:
        head, rest = "mil" if number < 2000 else f"{in_spanish(number // 1000)} mil", number % 1000
    return f"{head} {in_spanish(rest)}" if rest else head


def take_small(words: list[str]) -> int | None:
    """Remove a number below 100 from the front, if one is there."""
    small = UNITS | TEENS | TENS | ORDINALS
    if not words or words[0] not in small:
        return None
    is_round, number = words[0] in TENS, small[words.pop(0)]
    return number + (
        small[words.pop(0)] if is_round and words and small.get(words[0], 10) < 10 else 0
    )


def take_number(words: list[str]) -> int | None:
    """The same with hundreds and thousands, and with years such as NINETEEN SIXTY ONE."""
    if (number := take_small(words)) is None:
        return None
    if number == 19 and words and words[0] in TENS | TEENS:
        return 1900 + (take_small(words) or 0)
    if words and words[0] in ("HUNDRED", "THOUSAND"):
        is_thousand = words.pop(0) == "THOUSAND"
        if words[:1] == ["AND"]:
            words.pop(0)
        rest = (take_number if is_thousand else take_small)(words) or 0
        return number * (1000 if is_thousand else 100) + rest
    return number


def translate(text: str) -> str:
    """Numbers go as whole phrases, and a date's day comes before its month."""
    words, phrases = text.split(), []
    while words:
        if words[0] in MONTHS:
            month, day = MONTHS[words.pop(0)], take_small(words)
            phrases.append(f"{in_spanish(day)} de {month}" if day else month)
            phrases += ["de"] if words else []
        else:
            number = take_number(words)
            phrases.append(WORDS[words.pop(0)] if number is None else in_spanish(number))
    return " ".join(phrases)


def write(path: Path, records: Iterable[dict[str, str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records), "utf-8"
    )


def an4(out: Path) -> None:
    folder = (data_folder() / "data" / "an4").resolve()
    for name in ("train.jsonl", "dev.jsonl", "test.jsonl"):
        records = [json.loads(line) for line in (folder / name).read_text().splitlines()]
        for record in records:
            record["audio_filepath"] = str(folder / record["audio_filepath"])
            record["translation"] = translate(record["text"])
        write(out / name, records)


def prompts(out: Path) -> None:
    """Every tenth prompt is for testing."""
    english, spanish = prompt_texts("en"), prompt_texts("es")
    records = [
        {"audio_filepath": str(PROMPTS / f"{name}.wav"), "text": text, "translation": spanish[name]}
        for name, text in english.items()
        if name in spanish and (PROMPTS / f"{name}.wav").exists()
    ]
    write(out / "train.jsonl", (record for number, record in enumerate(records) if number % 10))
    write(out / "test.jsonl", records[::10])


if __name__ == "__main__":
    an4(Path(sys.argv[1]) / "an4")
    prompts(Path(sys.argv[1]) / "prompts")

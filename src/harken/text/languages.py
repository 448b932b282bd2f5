"""Language names and codes. The codes are Whisper's, which include Parakeet's."""

import re
from collections.abc import Sequence

_TABLE = """
af:afrikaans am:amharic ar:arabic as:assamese az:azerbaijani ba:bashkir be:belarusian bg:bulgarian
bn:bengali bo:tibetan br:breton bs:bosnian ca:catalan/valencian cs:czech cy:welsh da:danish
de:german el:greek en:english es:spanish/castilian et:estonian eu:basque fa:persian fi:finnish
fo:faroese fr:french gl:galician gu:gujarati ha:hausa haw:hawaiian he:hebrew hi:hindi hr:croatian
ht:haitian_creole/haitian hu:hungarian hy:armenian id:indonesian is:icelandic it:italian
ja:japanese jw:javanese ka:georgian kk:kazakh km:khmer kn:kannada ko:korean la:latin
lb:luxembourgish/letzeburgesch ln:lingala lo:lao lt:lithuanian lv:latvian mg:malagasy mi:maori
mk:macedonian ml:malayalam mn:mongolian mr:marathi ms:malay mt:maltese my:myanmar/burmese ne:nepali
nl:dutch/flemish nn:nynorsk no:norwegian oc:occitan pa:punjabi/panjabi pl:polish ps:pashto/pushto
pt:portuguese ro:romanian/moldavian/moldovan ru:russian sa:sanskrit sd:sindhi si:sinhala/sinhalese
sk:slovak sl:slovenian sn:shona so:somali sq:albanian sr:serbian su:sundanese sv:swedish sw:swahili
ta:tamil te:telugu tg:tajik th:thai tk:turkmen tl:tagalog tr:turkish tt:tatar uk:ukrainian ur:urdu
uz:uzbek vi:vietnamese yi:yiddish yo:yoruba yue:cantonese zh:chinese/mandarin
"""
CODES_BY_NAME = {
    name.replace("_", " "): code
    for code, names in (row.split(":") for row in _TABLE.split())
    for name in names.split("/")
}
CODES = tuple(dict.fromkeys(CODES_BY_NAME.values()))
# Alternative and withdrawn ISO codes, and other names.
_OTHER_CODES = {"jv": "jw", "nb": "no", "iw": "he", "in": "id", "ji": "yi", "fil": "tl"}
_OTHER_CODES |= {"cmn": "zh", "zh-yue": "yue", "farsi": "fa", "filipino": "tl", "slovene": "sl"}


def code_of(language: str, known: Sequence[str]) -> str | None:
    """Find the code in `known` that a code, regional code or English name means, in any case."""
    name = " ".join(language.lower().split()).replace("_", "-")
    by_key = {code.lower().replace("_", "-"): code for code in known}
    for key in (name, re.split(r"[-(]", name)[0].strip()):
        if match := by_key.get(key) or by_key.get((CODES_BY_NAME | _OTHER_CODES).get(key, "")):
            return match
    return None


def name_of(code: str) -> str:
    """Return the language's English name in lower case, as OpenAI's API gives it."""
    return next((name for name, each in CODES_BY_NAME.items() if each == code), code)

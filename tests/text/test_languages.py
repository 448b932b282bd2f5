import pytest

from harken.text.languages import CODES, code_of


@pytest.mark.parametrize(
    ("language", "code"),
    [
        *[(each, "pt") for each in ("pt", "PT", "pt-BR", "pt_br", " Portuguese", "PORTUGUESE")],
        *[(each, "zh") for each in ("zh-Hant-TW", "Mandarin", "cmn", "Chinese (Taiwan)")],
        *[("nb-NO", "no"), ("jv", "jw"), ("Haitian  Creole", "ht"), ("zh-yue", "yue")],
        *[("Klingon", None), ("-", None), ("p", None)],
    ],
)
def test_codes_and_names(language, code):
    assert code_of(language, CODES) == code


def test_a_models_own_regional_code_comes_first():
    assert [code_of(each, ["pt", "pt-BR"]) for each in ("PT_br", "pt-PT")] == ["pt-BR", "pt"]

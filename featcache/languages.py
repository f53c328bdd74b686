"""Languages by their usual codes, with the names that prompts, tables and models know them by."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

PRESETS = {"indic": ("hi", "bn", "ta", "te", "mr", "gu", "kn", "ml", "pa")}

# Code, English name, and the ISO 639-3 code with its script. Any other code works as it is written.
_KNOWN = """
    af Afrikaans afr_Latn  am Amharic amh_Ethi  ar Arabic arb_Arab  as Assamese asm_Beng
    bg Bulgarian bul_Cyrl  bn Bengali ben_Beng  ca Catalan cat_Latn  cs Czech ces_Latn
    da Danish dan_Latn  de German deu_Latn  el Greek ell_Grek  en English eng_Latn
    es Spanish spa_Latn  et Estonian est_Latn  fa Persian pes_Arab  fi Finnish fin_Latn
    fr French fra_Latn  gu Gujarati guj_Gujr  ha Hausa hau_Latn  he Hebrew heb_Hebr
    hi Hindi hin_Deva  hr Croatian hrv_Latn  hu Hungarian hun_Latn  id Indonesian ind_Latn
    it Italian ita_Latn  ja Japanese jpn_Jpan  km Khmer khm_Khmr  kn Kannada kan_Knda
    ko Korean kor_Hang  lt Lithuanian lit_Latn  ml Malayalam mal_Mlym  mr Marathi mar_Deva
    ms Malay zsm_Latn  my Burmese mya_Mymr  ne Nepali npi_Deva  nl Dutch nld_Latn
    no Norwegian nob_Latn  or Odia ory_Orya  pa Punjabi pan_Guru  pl Polish pol_Latn
    pt Portuguese por_Latn  ro Romanian ron_Latn  ru Russian rus_Cyrl  sa Sanskrit san_Deva
    si Sinhala sin_Sinh  sk Slovak slk_Latn  sr Serbian srp_Cyrl  sv Swedish swe_Latn
    sw Swahili swh_Latn  ta Tamil tam_Taml  te Telugu tel_Telu  th Thai tha_Thai
    tl Tagalog tgl_Latn  tr Turkish tur_Latn  uk Ukrainian ukr_Cyrl  ur Urdu urd_Arab
    vi Vietnamese vie_Latn  yo Yoruba yor_Latn  zh Chinese zho_Hans  zu Zulu zul_Latn
"""
_ROWS: list[tuple[str, str, str]] = re.findall(r"(\w+) (\w+) (\w+)", _KNOWN)
_NAMES = {code: name for code, name, _ in _ROWS}
_LONG_CODES = {code: long for code, _, long in _ROWS}
_CODES = {word.lower(): code for code, name, _ in _ROWS for word in (code, name)}


def code_of(word: str) -> str:
    """`Hindi` and `HI` are `hi`."""
    code = _CODES.get(word.strip().lower(), word.strip())
    if not re.fullmatch(r"[a-z]{2,3}([-_][A-Za-z0-9]{2,8})*", code):
        raise ValueError(
            f"{word!r} is not a language code, such as hi, pt-BR or mai_Deva, "
            f"or a preset ({', '.join(PRESETS)})"
        )
    return code


def _listed(value: Any) -> Any:
    return re.findall(r"[^\s,\[\]]+", value) if isinstance(value, str) else value


def _codes_of(words: Iterable[str]) -> tuple[str, ...]:
    codes = (code for word in words for code in PRESETS.get(word.lower()) or [code_of(word)])
    return tuple(dict.fromkeys(codes))


Languages = Annotated[tuple[str, ...], BeforeValidator(_listed), AfterValidator(_codes_of)]


def name_of(code: str) -> str:
    """For a prompt."""
    if code in _NAMES:
        return _NAMES[code]
    base = _NAMES.get(re.split("[-_]", code)[0])
    return f"{base} ({code})" if base else f"the language whose code is {code}"


def spellings(code: str) -> list[str]:
    """The ways in which a table or a model may write this language."""
    if code not in _NAMES:
        return [code]
    return [code, _LONG_CODES[code], _LONG_CODES[code][:3], _NAMES[code]]

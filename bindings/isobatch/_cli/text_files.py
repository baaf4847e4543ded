"""Text and numbers as people and spreadsheets save them."""

import codecs
import re
import unicodedata
from decimal import Decimal
from pathlib import Path

MAX_SIZE = 200_000_000
"""Anything larger is taken for a slip: it is far beyond a graph that is batched with others."""

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"\d{1,3}([ '\u2019]\d{3})+([.,]0{1,2})?", re.ASCII)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?", re.ASCII)


def error_at(path: Path, line: int, text: str) -> ValueError:
    return ValueError(f"{path}:{line}: {text}")


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def read_text(path: Path) -> str:
    """With "\\n" for every kind of line end."""
    data = path.read_bytes()
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:64].count(0) * 3 > len(data[:64]) > 0:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path}: this is not a text file; unpack it, or export it as CSV")
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def parse_integer(text: str, least: int | None = 0) -> int:
    """Takes "12", "12.0", "1.2e1" and "1 200". The error says what is wrong with the rest."""
    if text.isdecimal() and len(text) < 9 and not least:
        return int(text)
    return _parse_unusual(text, least)


def _parse_unusual(original: str, least: int | None) -> int:
    text = unicodedata.normalize("NFKC", original).replace("\u2212", "-").strip()
    if not text:
        raise ValueError("is missing")
    if _SPACED_THOUSANDS.fullmatch(text):
        text = re.sub(r"[ '\u2019]", "", text)
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError(
            f"is {shown(original)}, which may be a fraction or have a thousands separator; "
            "write a plain whole number"
        )
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        raise ValueError(f"is {shown(original)}, which is not a number")
    value = Decimal(text.replace(",", "."))
    if value != value.to_integral_value():
        raise ValueError(f"is {shown(original)}, which is not a whole number")
    return _in_range(int(value), original, least)


def _in_range(value: int, text: str, least: int | None) -> int:
    if least is not None and value < least:
        raise ValueError(f"is {shown(text)}, but it must be at least {least}")
    if abs(value) > MAX_SIZE:
        raise ValueError(f"is {shown(text)}, but the limit is {MAX_SIZE:,}")
    return value

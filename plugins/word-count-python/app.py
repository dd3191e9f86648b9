"""Counts the words in lines of text.

`split` makes each word a key, so the host sends all of a word's records to one partition, where
`count` keeps its total.
"""

import itertools
import re
import unicodedata
from dataclasses import dataclass

import weir

ASCII_WORD = re.compile("[a-z]+")


def is_letter(character: str) -> bool:
    """Close to Unicode's Alphabetic property, which Python lacks. Vowel signs are letters."""
    category = unicodedata.category(character)
    if category == "Mn":
        is_selector = "VARIATION SELECTOR" in unicodedata.name(character)
        return not unicodedata.combining(character) and not is_selector
    return character.isalpha() or category in ("Mc", "Nl")


def words(text: str) -> list[str]:
    if text.isascii():
        return ASCII_WORD.findall(text.lower())
    runs = itertools.groupby(text, is_letter)
    return ["".join(run).lower() for is_word, run in runs if is_word]


@weir.processor
def split(line: weir.Record, cx: weir.Context) -> None:
    """Emits each run of letters, in lower case, as a key."""
    blank = line.with_value(b"")
    for word in words(line.text() or ""):
        cx.emit(blank.with_key(word))


@dataclass
class Config:
    step: int = 1
    """What each word adds to its count."""


@weir.processor
def count(record: weir.Record, cx: weir.Context[Config]) -> None:
    """Emits the running count of each key."""
    word = record.key
    if word is None:
        raise ValueError("the record has no word as its key")
    counts = cx.store("counts", int)
    total = counts.get(word, 0) + cx.config.step
    counts.put(word, total)
    cx.emit(record.with_json(total))

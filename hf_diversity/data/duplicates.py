"""When two prompts count as the same.

>>> wording_of("Is  X < 3, or not?") == wording_of("is x<3 or not")
True
>>> wording_of("Is x < 3?") == wording_of("Is x > 3?")
False
"""

import hashlib
import re
import unicodedata

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces between words
_PUNCTUATION = re.compile(
    r"""(?=[.,;:?!。、।؟،¿¡])(?!(?:(?<=[\d)])|(?<=\b[kmn]))!)  # any but a factorial
    (?: [.,;:?!]{1,8}(?=[\s"')]|$)                           # at the end of a word
    | (?<!\d), | ,(?!\d)                                     # a comma outside a number
    | [^\x00-\x7f] | (?<=[^\x00-\x7f])[:;?!] )               # in scripts that put no space after it""",
    re.VERBOSE,
)
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_FOLDABLE = re.compile("[^\x00-\x7f²³¹¼-¾\u2070-\u209f\u2150-\u215f]+")  # NFKC would make 2² the same as 22
_PLAIN = str.maketrans("‘’“”„«»‐‑–−", '\'\'"""""----', "\u00ad\u200b\u200e\u200f\u2060\ufeff")
_STORED_TOKEN = re.compile(r"\w+|[-+*/×÷%()]|\.(?=\d)")


def normalized(text: str) -> str:
    """One spelling for each accent, ligature, full-width letter, quotation mark and dash."""
    if text.isascii():
        return text
    folded = _FOLDABLE.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text.translate(_PLAIN))
    return unicodedata.normalize("NFC", folded)


def wording_of(text: str) -> str:
    """Equal for texts that differ only in Unicode form, letter case, spacing and the punctuation of sentences."""
    return " ".join(_TOKEN.findall(_PUNCTUATION.sub(" ", normalized(text).casefold())))


def fingerprint(question: str) -> str:
    """How a variant names its seed. Files hold these values, so the rule is fixed, and is not that of `wording_of`."""
    return hashlib.sha256(" ".join(_STORED_TOKEN.findall(question.casefold())).encode()).hexdigest()[:16]

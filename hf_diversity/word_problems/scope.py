"""Which problems are beyond the reach of variants, whatever their arithmetic."""

import re

from hf_diversity.word_problems.problems import Problem

MIN_ENGLISH_SHARE = 0.1

# Common in English problems, and no common word of another language in the Latin script.
_ENGLISH = """able about add after altogether and answer are at average be before between bought buy buys by calculate
can come compute cost costs day days did difference divide divided does each equal equals every feet find from gets got
had has have he him his hour hours how if inches into it its left long make makes many miles more much multiply need
needs number of one other out pay pays pounds she should solve some subtract sum takes tall than that the their them
then there they this three times twice two use uses wants week were what when which who with would year years you"""
_ENGLISH_WORDS = frozenset(_ENGLISH.split())
_WORD = re.compile(r"[^\W\d_]{2,}")
_OTHER_SCRIPT = re.compile(r"[^\W\d\x00-\u024f]{2}")
_OTHER_NUMERAL = re.compile(r"(?<![\d.,])(?:[1-9]\d{0,2}\.\d00(?!\d)|\d++,\d\d?(?![\d,]))")
_OPTIONS = re.compile(r"(?<!\w)[Aa](?:\)|[.:] ?[$\d]).{0,200}?(?<!\w)[Bb][).:].{0,200}?(?<!\w)[Cc][).:]", re.DOTALL)
_LETTER_AS_ANSWER = re.compile(
    r"(?i:(?:answer|correct option|correct choice)(?: is)?(?: option)?|####|\\boxed)[\s:*({\[]*+"
    r"(?:\\text\w*+\{\(?)?(?:[B-E]\b|A\b(?! [a-z])|[a-e](?=\)|\W*+\Z))"
)


def is_multiple_choice(problem: Problem) -> bool:
    """New numbers would leave the options, and the letter, as they were."""
    question, solution = problem
    return bool(_OPTIONS.search(question) or _LETTER_AS_ANSWER.search(solution))


def is_english(problem: Problem) -> bool:
    """In its words and in its numerals. The rules could not tell the 7 days of a week from any other 7."""
    words = _WORD.findall(problem.question.lower())
    if any(_OTHER_SCRIPT.search(text) for text in problem) or _OTHER_NUMERAL.search(problem.question):
        return False
    distinct = _ENGLISH_WORDS.intersection(words)
    is_varied = len(distinct) > 1 or len(words) < 5  # one word, such as the Dutch "of", may be a coincidence
    return is_varied and sum(word in distinct for word in words) >= MIN_ENGLISH_SHARE * len(words)

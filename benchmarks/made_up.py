"""Random rows of each kind of structure, answer and file, for timing. No part of the package was tuned on them."""

import gzip
import json
import random
from pathlib import Path

import pandas as pd

WORDS = [first + second + third for first in "bdfgklmnprstvz" for second in "aeiou" for third in ("lo", "mit", "nar")]
VERBS, MANNERS = WORDS[:8], WORDS[8:16]


def words(rng, count):
    return " ".join(rng.choices(WORDS, k=count))


def tree(rng, depth, leaf, join):
    if not depth or rng.random() < 0.3:
        return leaf()
    return join(tree(rng, depth - 1, leaf, join), tree(rng, depth - 1, leaf, join))


def arithmetic(rng):
    text = tree(rng, 3, lambda: str(rng.randint(1, 99)), lambda a, b: f"({a} {rng.choice('+-*')} {b})")
    return words(rng, 12), f"{text} + {rng.randint(1, 99)}"


def sql(rng):
    def condition():
        return f"{rng.choice(WORDS[:3])} {rng.choice('<=')} {rng.randint(0, 999)}"

    where = tree(rng, 2, condition, lambda a, b: f"({a} AND {b})")
    return words(rng, 12), f"SELECT {rng.choice(WORDS[:2])} FROM stock WHERE {where}"


def python(rng):
    body = tree(rng, 3, lambda: rng.choice(WORDS), lambda a, b: rng.choice([f"max({a}, {b})", f"({a} + {b})"]))
    return words(rng, 12), f"def {rng.choice(WORDS)}({rng.choice(WORDS)}):\n    return {body}"


def calls(rng):
    tool = rng.randrange(20)
    arguments = {key: words(rng, 2) for key in WORDS[tool : tool + 4] if rng.random() < 0.7}
    return words(rng, 12), json.dumps({"name": WORDS[-tool], "arguments": arguments})


def brackets(rng):
    form = tree(rng, 3, lambda: rng.choice(WORDS), lambda a, b: f"( {rng.choice(VERBS[:2])} {a} {b} )")
    return words(rng, 12), f"( ask {form} )"


def grammar(rng):
    parts = [(rng.choice(VERBS), rng.choice(MANNERS), rng.randint(1, 2)) for _ in range(rng.randint(1, 4))]
    prompt = " then ".join(f"{verb} {manner}" + " again" * (times - 1) for verb, manner, times in parts)
    return prompt, " ".join(f"{manner} {verb}".upper() for verb, manner, times in parts for _ in range(times))


def templates(rng):
    fixed = random.Random(rng.randrange(40))
    return f"{words(fixed, 5)}: {words(rng, 6)}. {words(fixed, 4)} {words(rng, 3)}?", words(rng, 4)


def topics(rng):
    theme = rng.randrange(len(WORDS) - 30)
    return " ".join(rng.choices(WORDS[theme : theme + 30] + WORDS, k=40)) + ".", words(rng, 20) + "."


STRUCTURES = {each.__name__: each for each in (arithmetic, sql, python, brackets, grammar, templates, topics)}
STRUCTURES["json"] = calls
ANSWERS = {  # a reference, and a right completion that is written another way
    "number": lambda rng: (str(n := rng.randint(1_000, 9_999)), f"{words(rng, 30)}. The answer is {n:,}."),
    "math": lambda rng: (rf"\frac{{x}}{{{(n := rng.randint(2, 9_999))}}}", rf"{words(rng, 30)} \boxed{{x/{n}}}"),
    "choice": lambda rng: (letter := rng.choice("ABCD"), f"{words(rng, 30)}. The answer is ({letter})."),
    "text": lambda rng: (text := words(rng, 8), f" {text}\n"),
}


def rows(kind, count):
    rng = random.Random(count)
    return pd.DataFrame([STRUCTURES[kind](rng) for _ in range(count)], columns=["prompt", "completion"])


def jsonl(table):
    return table.to_json(orient="records", lines=True).encode()


def chat(table):
    turns = [[{"role": "user", "content": a}, {"role": "assistant", "content": b}] for a, b in table.to_numpy()]
    return pd.DataFrame({"messages": turns})


def alpaca(table):
    return table.set_axis(["instruction", "output"], axis=1).assign(input="")


FORMATS = {
    "jsonl": lambda table, path: Path(path).write_bytes(jsonl(table)),
    "jsonl.gz": lambda table, path: Path(path).write_bytes(gzip.compress(jsonl(table), 1)),
    "chat.jsonl": lambda table, path: Path(path).write_bytes(jsonl(chat(table))),
    "alpaca.json": lambda table, path: alpaca(table).to_json(path, orient="records"),
    "csv": lambda table, path: table.to_csv(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
}


def write(name):
    """A file that is named KIND-ROWS.FORMAT, such as sql-1000.csv."""
    stem, suffix = name.split(".", 1)
    kind, count = stem.split("-")
    FORMATS[suffix](rows(kind, int(count)), name)

"""Every command of SCAN with its actions. A structure is a command with V for its verbs and D for its directions.

>>> next(command for command in commands() if command.prompt == "jump left after run twice")[1:]
('I_RUN I_RUN I_TURN_LEFT I_JUMP', 'V D after V twice')
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

VERBS = ("walk", "look", "run", "jump")
DIRECTIONS = ("left", "right")
REPEATS = {"": 1, " twice": 2, " thrice": 3}


class Command(NamedTuple):
    prompt: str
    completion: str
    structure: str


def commands() -> list[Command]:
    clauses = [
        Command(phrase.prompt + word, " ".join([phrase.completion] * count), phrase.structure + word)
        for phrase in _phrases()
        for word, count in REPEATS.items()
    ]
    joined = [
        Command(
            f"{first.prompt} {word} {second.prompt}",
            " ".join([first.completion, second.completion][::order]),
            f"{first.structure} {word} {second.structure}",
        )
        for (word, order), first, second in product([("and", 1), ("after", -1)], clauses, clauses)
    ]
    return clauses + joined


def in_words(actions: str) -> str:
    """For a pretrained model, which learns nothing where an action takes six of its tokens.

    >>> in_words("I_TURN_LEFT I_JUMP")
    'left jump'
    """
    return " ".join(action.rpartition("_")[2].lower() for action in actions.split())


def _phrases() -> Iterator[Command]:
    for verb in VERBS:
        yield Command(verb, f"I_{verb.upper()}", "V")
    for verb, direction in product([*VERBS, "turn"], DIRECTIONS):
        turn = [f"I_TURN_{direction.upper()}"]
        action, kind = ([], verb) if verb == "turn" else ([f"I_{verb.upper()}"], "V")
        for manner, actions in ("", turn + action), (" opposite", turn * 2 + action), (" around", (turn + action) * 4):
            yield Command(f"{verb}{manner} {direction}", " ".join(actions), f"{kind}{manner} D")

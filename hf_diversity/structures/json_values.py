"""Structures of JSON, such as tool calls: its keys without their values.

A value stays if it is a tag, as a tool's name is: one that nearly every object in its place has, and that tells which
other keys come with it.

>>> read('{"name": "book", "arguments": {"seats": [1, 2], "city": "Oslo"}}', {"/name"}).structure
'{arguments: {city: _, seats: [_]}, name: book}'
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from hf_diversity.data.example import Example
from hf_diversity.structures.finder import (
    BLANK,
    MAX_DEPTH,
    MAX_LENGTH,
    TOO_DEEP,
    Finder,
    Label,
    by_completion,
    code_in,
    entropy,
    output_of,
)

NOT_JSON = Label(reason="it does not parse as a JSON object or list")
_BETWEEN = re.compile(r"(?:\s|</?\w{1,30}>)*+")  # as in <tool_call>{...}</tool_call>
_DECODER = json.JSONDecoder(parse_int=float, strict=False)


def recognises(text: str) -> bool:
    return "{" in (read(text).structure or "")


def fit(sample: Sequence[Example]) -> Finder:
    num_objects: Counter[str] = Counter()
    seen: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for output in map(output_of, sample[:5_000]):
        if len(output) <= MAX_LENGTH and recognises(text := code_in(output)):
            for path, item in _objects(_decoded(text), ""):
                num_objects[path] += 1
                shape = _shape(item, (), path, 0)
                for key, value in item.items():
                    if isinstance(value, str):
                        seen[f"{path}/{key}"].append((value, shape))
    tags = {path for path, pairs in seen.items() if _is_tag(pairs, num_objects[path.rpartition("/")[0]])}
    return Finder("JSON without its values", by_completion(partial(read, tags=tags)))


def read(text: str, tags: Collection[str] = ()) -> Label:
    try:
        return Label(_shape(_decoded(text), tags, "", 0))
    except RecursionError:
        return TOO_DEEP
    except ValueError:
        return NOT_JSON


def _decoded(text: str) -> Any:
    """One value, or a list of those that follow each other."""
    values: list[Any] = []
    place = 0
    while (place := _BETWEEN.match(text, place).end()) < len(text) or not values:  # type: ignore[union-attr]
        if not text.startswith(("{", "["), place):
            raise ValueError
        value, place = _DECODER.raw_decode(text, place)
        values.append(value)
    return values if len(values) > 1 else values[0]


def _opened(value: Any) -> Any:
    """OpenAI's format holds a call's arguments as JSON within a string."""
    try:
        return _DECODER.decode(value) if isinstance(value, str) and value.startswith('{"') else value
    except ValueError:
        return value


def _shape(value: Any, tags: Collection[str], path: str, level: int) -> str:
    if level > MAX_DEPTH:
        raise RecursionError
    if isinstance(value := _opened(value), dict):
        cells = (f"{key}: {_shape(value[key], tags, f'{path}/{key}', level + 1)}" for key in sorted(value))
        return f"{{{', '.join(cells)}}}"
    if isinstance(value, list):
        items = [_shape(item, tags, path, level + 1) for item in value]
        return f"[{BLANK if set(items) == {BLANK} else ', '.join(items)}]"
    return value if path in tags and isinstance(value, str) else BLANK


def _objects(value: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value := _opened(value), dict):
        yield path, value
        for key, item in value.items():
            yield from _objects(item, f"{path}/{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _objects(item, path)


def _is_tag(pairs: list[tuple[str, str]], num_objects: int) -> bool:
    """Whether its values repeat, and tell more of the objects' shapes than they would if shuffled."""
    values, shapes = zip(*pairs, strict=True)
    if len(pairs) < 0.9 * num_objects or 3 * len(set(values)) > len(pairs):
        return False
    shuffled = zip(values, shapes[len(shapes) // 2 :] + shapes[: len(shapes) // 2], strict=True)
    left, by_chance = (_entropy(joint) - _entropy(values) for joint in (pairs, list(shuffled)))
    return left < 0.7 * by_chance


def _entropy(items: Sequence[Any]) -> float:
    return entropy(Counter(items).values())

"""Choose the finder that fits the rows, and say why.

>>> from hf_diversity.data.example import Example
>>> examples = [Example("Who is 30?", f"SELECT name FROM people WHERE age = {age}") for age in (30, 41)]
>>> found = choose_finder(examples)
>>> found.kind, found.why
('sql', '100% of the completions parse as SQL')
>>> {label.structure for label in found.label(examples)}
{'SELECT name FROM people WHERE age = _'}
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from hf_diversity.core.parallel import map_chunks
from hf_diversity.core.seeds import stream
from hf_diversity.data.example import Example
from hf_diversity.structures import arithmetic, brackets, grammar, json_values, python_code, sql, templates
from hf_diversity.structures.finder import MAX_LENGTH, Finder, Label, code_in, output_of
from hf_diversity.structures.kinds import Kind
from hf_diversity.word_problems.forms import Form

if TYPE_CHECKING:
    from hf_diversity.structures.topics import Embed

SAMPLE_SIZE = 10_000  # the rows that a finder is fitted to
PROBE_SIZE = 300  # those that decide which one
MIN_SHARE = 0.5
MIN_ARITHMETIC = 0.3  # many worked solutions have a step in prose
_PARSERS = {
    "json": (json_values, "parse as JSON"),
    "sql": (sql, "parse as SQL"),
    "python": (python_code, "parse as Python statements"),
    "brackets": (brackets, "are bracketed forms"),
}
_LEARNERS = {
    "grammar": (grammar, "are short commands from a small vocabulary"),
    "templates": (templates, "fit a template"),
}


class Found(NamedTuple):
    kind: str
    finder: Finder
    why: str | None = None
    """None if the kind was asked for."""

    def label(self, examples: Sequence[Example]) -> list[Label]:
        """Equal labels are one object, which saves memory."""
        shared: dict[Label, Label] = {}
        return [
            shared.setdefault(label, label) for label in map_chunks(self.finder.label, examples, "Finding structures")
        ]


def choose_finder(
    examples: Sequence[Example],
    kind: Kind = "auto",
    form: Form = "flat",
    embed: "Embed | None" = None,
    source: str | None = None,
) -> Found:
    """A finder fitted to these rows. With `embed`, whose vectors come from `source`, it finds topics."""
    sample = [examples[row] for row in stream(0, "structures").permutation(len(examples))[:SAMPLE_SIZE].tolist()]
    if kind == "auto" and embed is None and (found := _detect(sample, form)):
        return found
    if kind == "arithmetic":
        return Found(kind, arithmetic.fit(sample, form))
    if kind not in ("auto", "topics"):
        return Found(kind, (_PARSERS | _LEARNERS)[kind][0].fit(sample))
    from hf_diversity.structures import topics

    found = Found("topics", topics.fit(sample, embed, source))
    if kind == "auto" and embed is None:
        return found._replace(why="most rows are not arithmetic, code, bracketed forms, commands or templates")
    return found


def _detect(sample: list[Example], form: Form) -> Found | None:
    probe = sample[:PROBE_SIZE]
    finder = arithmetic.fit(probe, form)
    if (share := sum(bool(label.depth) for label in finder.label(probe)) / len(probe)) >= MIN_ARITHMETIC:
        return Found("arithmetic", finder, f"{share:.0%} of the rows hold arithmetic that can be read")
    texts = [code_in(text) for text in map(output_of, probe) if len(text) <= MAX_LENGTH]
    for kind, (parser, evidence) in _PARSERS.items():
        if (share := sum(map(parser.recognises, texts)) / len(probe)) >= MIN_SHARE:
            return Found(kind, parser.fit(sample), f"{share:.0%} of the completions {evidence}")
    for kind, (learner, evidence) in _LEARNERS.items():
        finder = learner.fit(sample)
        structures = [label.structure for label in finder.label(probe) if label.structure]
        if (share := len(structures) / len(probe)) >= MIN_SHARE and len(set(structures)) > 1:
            return Found(kind, finder, f"{share:.0%} of the prompts {evidence}")
    return None

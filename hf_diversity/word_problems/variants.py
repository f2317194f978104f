r"""Variants of a table's problems, and the file that holds them.

    >>> problem = {"question": "Tom has 14 boxes of 9 pens. How many pens?", "answer": "14 * 9 = 126\n#### 126"}
    >>> (row,) = make_variants([problem]).rows
    >>> row["seed_index"], row["question"] == problem["question"]
    (0, False)

A row names its seed twice: by its index in the table, and by a hash of its question. So a variants file that is used
with another table is noticed.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.data.duplicates import fingerprint
from hf_diversity.data.tables import Row, Source, check_output, name_of, read_rows, write_rows
from hf_diversity.word_problems import by_llm, by_rule
from hf_diversity.word_problems.options import ColumnOptions, VariantOptions
from hf_diversity.word_problems.problems import Problem, problems_in

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Variants:
    rows: list[Row]
    num_problems: int
    skipped: Counter[str]
    """The number of problems without a variant, by reason."""
    verdicts: Counter[str] = field(default_factory=Counter)
    """The number of an LLM's replies that were accepted, or rejected for each reason."""
    usage: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        num_varied = self.num_problems - self.skipped.total()
        lines = [
            f"{len(self.rows):,} variants of {num_varied:,} of {self.num_problems:,} problems "
            f"({num_varied / self.num_problems:.1%})",
            *(f"{count:>8,} skipped: {reason}" for reason, count in self.skipped.most_common()),
        ]
        if self.verdicts:
            rejected = self.verdicts.copy()
            num_accepted, total = rejected.pop(by_llm.ACCEPTED, 0), self.verdicts.total()
            lines += [
                f"{num_accepted:,} of {total:,} replies accepted ({num_accepted / total:.1%})",
                *(f"{count:>8,} rejected: {reason}" for reason, count in rejected.most_common()),
                "Tokens: {prompt_tokens:,} in prompts and {completion_tokens:,} in replies. This run paid for "
                "{num_new_replies:,} replies and {new_tokens:,} tokens.".format(**self.usage),
            ]
        return "\n".join(lines)


def make_variants(
    source: Source, output: str | Path | None = None, overwrite: bool = False, **settings: Any
) -> Variants:
    """Problems with the structures of those in `source`. `settings` are the fields of `VariantOptions`.

    An LLM's replies are kept beside `output`, so the same call goes on from where an earlier one stopped.
    """
    options = VariantOptions(**settings)
    path = None if output is None else Path(output)
    if path:
        may_be_rerun = options.method == "rules" or _journal(path).exists()  # then `write_rows` compares the contents
        check_output(path, overwrite or may_be_rerun, source, split=options.split)
    problems = problems_in(source, options)[: options.max_problems]
    if options.method == "rules":
        outcomes = [by_rule.vary(problem, options.num_variants, options.seed) for problem in problems]
        verdicts, usage = Counter[str](), dict[str, int]()
    elif path:
        outcomes, verdicts, usage = by_llm.vary_all(problems, options, _journal(path))
    else:
        raise InputError("method='llm' needs an output, such as variants.jsonl, beside which to keep the replies")

    rows = [
        {
            "question": variant.question,
            "answer": variant.solution,
            "seed_index": index,
            "seed_hash": fingerprint(problem.question),
            "method": options.method,
            "format_version": FORMAT_VERSION,
        }
        for index, (problem, outcome) in enumerate(zip(problems, outcomes, strict=True))
        for variant in outcome.variants
    ]
    if path:
        write_rows(path, rows, overwrite)
    skipped = Counter(outcome.reason for outcome in outcomes if outcome.reason)
    return Variants(rows, len(problems), skipped, verdicts, usage)


def read_variants(source: Source, seeds: Sequence[Problem]) -> dict[int, list[Problem]]:
    """The variants of each seed that has any. A row needs only question, answer and seed_index."""
    rows = read_rows(source)
    variants = defaultdict(list)
    for number, (row, variant) in enumerate(zip(rows, problems_in(rows, ColumnOptions()), strict=True)):
        place = f"{name_of(source)}, row {number},"
        version, index = str(row.get("format_version") or FORMAT_VERSION), str(row.get("seed_index"))
        if version != str(FORMAT_VERSION):
            raise InputError(f"{place} has format version {version:.20}; upgrade hf_diversity")
        if not (index.isdecimal() and len(index) < 20 and int(index) < len(seeds)):
            raise InputError(f"{place} has seed_index={index:.20}; it must name a row from 0 to {len(seeds) - 1}")
        if row.get("seed_hash") not in (None, fingerprint(seeds[int(index)].question)):
            raise InputError(f"{place} was not made from row {index} of these problems; make the variants from them")
        variants[int(index)].append(variant)
    return dict(variants)


def _journal(output: Path) -> Path:
    return output.with_name(f"{output.stem}.replies.jsonl")

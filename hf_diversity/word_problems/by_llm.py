"""Variants from an LLM, as in appendix E of *Data Diversity for Compositional Generalization*, but checked.

A reply is accepted only if its solution has a circuit, so that its arithmetic holds; if that circuit has the seed's
structure; and if its numbers come from its own question. No check can tell whether the story means that arithmetic.
"""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from tqdm import tqdm

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream_key
from hf_diversity.data.duplicates import wording_of
from hf_diversity.word_problems.by_rule import MULTIPLE_CHOICE, NO_CIRCUIT, Outcome
from hf_diversity.word_problems.endpoints import Refused, Reply
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.fixed_numbers import is_count
from hf_diversity.word_problems.forms import Form, structure_of
from hf_diversity.word_problems.marks import without_reasoning
from hf_diversity.word_problems.number_roles import Census
from hf_diversity.word_problems.options import VariantOptions
from hf_diversity.word_problems.problems import Problem, with_final_line
from hf_diversity.word_problems.replies import Journal, connect
from hf_diversity.word_problems.scope import is_multiple_choice

PROMPT = """\
Below is a maths word problem with its worked solution. Write one new problem that is its twin.

- Tell another story, with other people, things and numbers.
- Keep the reasoning: the same operations, combined in the same way, and no step more or less.
- Get the arithmetic exactly right, with no rounding.
- Solve it in full. Give each step its own line with an equation, such as 6 * 4 = 24, and end with a line that holds \
only #### and the final number.

Reply with two parts and nothing else: the new problem after "Question:", then its solution after "Answer:".

Question: {question}
Answer: {solution}"""
ACCEPTED = "accepted"
_LABEL = re.compile(r"(?:^[ \t#*]*(?:New |Generated )?)(Question|Answer)\**:\**", re.MULTILINE | re.IGNORECASE)
_FINAL_MARK = re.compile(r"#{3,}+[ *]*+(?=[-$\d.])")


class Rejected(Exception):
    """The message says what is wrong with a reply."""


def accept(seed: Problem, text: str, form: Form = "merged") -> Problem:
    """The variant in an LLM's reply, with GSM8K's last line. Raises `Rejected`."""
    if not text.strip():
        raise Rejected("it is empty")
    _, *parts = _LABEL.split(without_reasoning(text))
    if [label.lower() for label in parts[:4:2]] != ["question", "answer"] or not parts[1].strip():
        raise Rejected("it lacks a Question: or an Answer:")
    question, solution = parts[1].strip(), parts[3].strip()
    if not (marks := list(_FINAL_MARK.finditer(solution))):
        raise Rejected("it marks no final answer")
    circuit, equations, reason = extract(question, solution)
    if circuit is None:
        raise Rejected(reason)
    original = extract(*seed)
    if original.circuit is None or structure_of(circuit, form) != structure_of(original.circuit, form):
        raise Rejected("it has another structure")
    if wording_of(question) == wording_of(seed.question):
        raise Rejected("it repeats a question")
    unknown = Census(Problem(question, solution), equations).unknown - Census(seed, original.equations).unknown
    if not all(map(is_count, unknown)):
        raise Rejected("its solution uses a number that its question does not give")
    return Problem(question, with_final_line(solution[: marks[-1].start()], circuit.value()))


def vary_all(
    problems: Sequence[Problem], options: VariantOptions, path: Path
) -> tuple[list[Outcome], Counter[str], dict[str, int]]:
    """Each problem's outcome, the number of replies with each verdict, and what the replies cost."""
    distinct = list(dict.fromkeys(problems))
    with connect(options, path) as journal, ThreadPoolExecutor(options.concurrency) as pool:
        results = pool.map(lambda problem: _vary(problem, options, journal), distinct)  # an error cancels the rest
        done = dict(zip(distinct, tqdm(results, total=len(distinct), unit="problem", disable=None), strict=True))
    judged = [pair for _, pairs in done.values() for pair in pairs]
    replies = [reply for reply, _ in judged if reply]
    if judged and not replies:
        raise InputError(f"every request was refused; check model and max_tokens. The first: {judged[0][1]}")
    usage = {
        "prompt_tokens": sum(reply.prompt_tokens for reply in replies),
        "completion_tokens": sum(reply.completion_tokens for reply in replies),
        "num_new_replies": len(journal.received),
        "new_tokens": sum(reply.prompt_tokens + reply.completion_tokens for reply in journal.received),
    }
    return [done[problem][0] for problem in problems], Counter(verdict for _, verdict in judged), usage


def _vary(
    problem: Problem, options: VariantOptions, journal: Journal
) -> tuple[Outcome, list[tuple[Reply | None, str]]]:
    if is_multiple_choice(problem):
        return Outcome(reason=MULTIPLE_CHOICE), []
    if extract(*problem).circuit is None:  # no reply could be checked, so none is paid for
        return Outcome(reason=NO_CIRCUIT), []
    prompt = PROMPT.format(**problem._asdict())
    variants: dict[int, Problem] = {}
    judged: list[tuple[Reply | None, str]] = []
    for number, attempt in product(range(options.num_variants), range(options.num_attempts)):
        if number in variants:
            continue
        try:
            reply = journal.ask(prompt, stream_key(options.seed, "replies", number, attempt) % 2**31)
        except Refused as refusal:
            judged.append((None, f"the endpoint refused the request ({refusal})"))
            break
        try:
            variants[number] = _new_variant(problem, reply, list(variants.values()), options.form)
            judged.append((reply, ACCEPTED))
        except Rejected as rejection:
            judged.append((reply, str(rejection)))
    return Outcome(list(variants.values()), "" if variants else "no reply was accepted"), judged


def _new_variant(seed: Problem, reply: Reply, earlier: list[Problem], form: Form) -> Problem:
    if reply.is_cut_off:
        raise Rejected("it was cut off at max_tokens")
    variant = accept(seed, reply.text, form)
    if wording_of(variant.question) in {wording_of(other.question) for other in earlier}:
        raise Rejected("it repeats a question")
    return variant

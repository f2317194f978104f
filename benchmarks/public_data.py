"""Public datasets as examples, each with its true structure. A data folder holds:

cogs/train.tsv            COGS (Kim and Linzen, 2020), with the variable-free logical forms of ReCOGS
advising/advising.json    Advising (Finegan-Dollak et al., 2018)
prompt_templates/*.jsonl  P3's prompts, a file for each template, with `prompt` and `completion`

SCAN (Lake and Baroni, 2018) is generated.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from hf_diversity.data.example import Example
from hf_diversity.scan.grammar import commands

Labelled = Iterator[tuple[Example, str]]
COGS_SYNTAX = {*"()=,*.", "agent", "theme", "recipient", "ccomp", "xcomp", "nmod", "in", "on", "beside"}


def cogs(folder: Path) -> Labelled:
    for line in (folder / "cogs" / "train.tsv").read_text().splitlines():
        sentence, form, kind = line.split("\t")
        if kind != "primitive":
            yield Example(sentence, form), " ".join(word if word in COGS_SYNTAX else "_" for word in form.split())


def scan(folder: Path) -> Labelled:
    for command in commands():
        yield Example(command.prompt, command.completion), command.structure


def advising(folder: Path, fill: bool = False) -> Labelled:
    """As published, questions and queries hold placeholders such as `number0`. `fill` puts the values in."""
    for query in json.loads((folder / "advising" / "advising.json").read_text()):
        for sentence in query["sentences"]:
            texts = [sentence["text"].lower(), query["sql"][0]]
            for variable in query["variables"] if fill else ():
                value = sentence["variables"].get(variable["name"]) or variable["example"]
                texts = [re.sub(rf"\b{variable['name']}\b", value, text) for text in texts]
            yield Example(*texts), query["sql"][0]


def prompt_templates(folder: Path) -> Labelled:
    for path in sorted((folder / "prompt_templates").glob("*.jsonl")):
        for row in map(json.loads, path.read_text().splitlines()):
            yield Example(row["prompt"], row["completion"]), path.stem

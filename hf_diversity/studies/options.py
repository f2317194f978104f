"""The settings of `hf-diversity reproduce` and `analyze`. Nothing here imports torch or matplotlib."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import InputError, Options
from hf_diversity.training.options import SweepLaunch

Scale = Literal["smoke", "quick", "paper"]
PAPERS = {  # each module has a PAPER
    "stats-or-facts": "hf_diversity.studies.stats_or_facts.paper",
    "data-diversity": "hf_diversity.studies.data_diversity.paper",
}


def _read_names(given: Any) -> str:
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given or "")
    return ",".join(text.replace(",", " ").split())


class ReproduceOptions(SweepLaunch):
    scale: Scale = "quick"
    """smoke draws every figure from barely trained models; quick trains briefly at a high rate; paper is in full."""
    only: Annotated[str, BeforeValidator(_read_names)] = ""
    """The studies to run, with commas between. Default: all.
    stats-or-facts has data, main, stages, structural, depth, minimal, clustering, heads, authors and cures.
    data-diversity has bound, encoder, decoder, deep, balance, balance-lora, small-pretrained, components, models
    and gsm8k."""
    gsm8k: Path | None = None
    """For data-diversity: a folder with GSM8K's train.jsonl and test.jsonl. Default: openai/gsm8k from the Hub."""
    gsm8k_variants: Path | None = None
    """For data-diversity: what `hf-diversity variants` wrote from GSM8K train with an LLM. Default: made by rule."""
    cogs: Path | None = None
    """For data-diversity: COGS's train.tsv, for the studies of balance. Default: they use SCAN alone."""

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if self.gsm8k and not self.gsm8k.is_dir():
            raise InputError(f"gsm8k={self.gsm8k} is no folder; give one that holds train.jsonl and test.jsonl")
        if self.cogs and not self.cogs.is_file():
            raise InputError(f"cogs={self.cogs} is no file; give COGS's train.tsv")
        return self


class AnalyzeOptions(Options):
    rows_per_pair: int = Field(250, ge=2, le=10_000)
    """Rows of each template-fact pair whose hidden states are clustered."""
    rows_per_fact: int = Field(20, ge=2, le=10_000)
    """ID rows of each fact on which each head is silenced."""
    use_cpu: bool = False
    """Run on the CPU even if there is a GPU."""

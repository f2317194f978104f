"""The settings for reading word problems, for writing variants of them, and for the GSM8K dataset."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import FILLED_IN, Options
from hf_diversity.data.options import ColumnOptions
from hf_diversity.word_problems.forms import Form

Arm = Literal["random", "semantic", "duplicate"]
Location = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]


class VariantOptions(ColumnOptions):
    method: Literal["rules", "llm"] = FILLED_IN
    """rules changes numbers and names, and needs no model. It is the default, unless model or base_url is given."""
    num_variants: int = Field(1, ge=1, le=1_000)
    """The most variants of each problem."""
    max_problems: int | None = Field(None, ge=1)
    """Use only this many problems from the top of the file, as for a trial before a paid run."""
    seed: int = 0
    """The seed of the new numbers and names, or of the requests."""
    model: str = "gpt-4o"
    """The LLM's name at the endpoint."""
    base_url: str | None = Field(None, pattern=r"^https?://")
    """An OpenAI-compatible endpoint, such as http://localhost:8000/v1. By default OPENAI_BASE_URL, or else OpenAI."""
    api_key_env: str | None = None
    """The environment variable that holds the endpoint's key. By default OpenAI and OPENAI_BASE_URL get
    OPENAI_API_KEY, and other hosts get no key."""
    form: Form = "merged"
    """The form in which an LLM's variant must have its seed's structure: written, swapped, flat or merged."""
    num_attempts: int = Field(2, ge=1)
    """The most replies to ask for until one is accepted, for each variant."""
    concurrency: int = Field(8, ge=1, le=256)
    """The number of requests under way at once."""
    max_retries: int = Field(6, ge=0)
    """How often the client repeats a request after a rate limit or a server's error."""
    skip_refused: bool = False
    """Go on past any request that the endpoint refuses. By default only an overlong or filtered prompt is skipped."""
    timeout: float = Field(120, gt=0)
    """The seconds to wait for one reply."""
    max_tokens: int = Field(800, ge=1)
    """The longest reply."""
    temperature: float = Field(1.0, ge=0, le=2)
    """The LLM's sampling temperature."""

    @model_validator(mode="after")
    def _choose_method(self) -> Self:
        names_a_model = self.base_url is not None or "model" in self.model_fields_set
        self.settle(method=self.method or ("llm" if names_a_model else "rules"))
        return self


class GSM8KOptions(Options):
    budget: int | None = Field(None, ge=1)
    """K, the number of training rows. By default the most that the arm allows: for random, all of GSM8K train."""
    arm: Arm = "random"
    """random: K problems. semantic: K/2 problems and a variant of each. duplicate: K/2 problems, each twice."""
    seed: int = 0
    """The seed of the choice of problems, of their variants and of the rows' order."""
    dataset: Location = "openai/gsm8k"
    """A Hub id, a folder with files such as train.jsonl and test.jsonl, or the training file."""
    test_dataset: Location | None = None
    """The test file, if dataset is the training file."""
    variants: Location | None = None
    """A file that `hf-diversity variants` wrote from the training problems. By default they are made by rule."""

"""The one class that says what a run learns. Nothing here imports torch."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from hf_diversity.core.digests import digest_of
from hf_diversity.core.options import InputError, Options
from hf_diversity.data.example import Example
from hf_diversity.data.folders import TRAIN
from hf_diversity.evaluation.matching import Match

if TYPE_CHECKING:
    from hf_diversity.tasks.tokens import Pretrained, Tokens

Splits = Mapping[str, Sequence[Example]]


class Task(Options):
    """What a model is trained on and how it is scored, whatever the model and the optimiser.

    A subclass writes `splits`, and perhaps `score` and `tokenizer`. Its fields become flags and axes of a sweep.
    """

    PRESET: ClassVar[str] = "scratch"  # where a run starts from when it names no preset
    DEFAULTS: ClassVar[dict[str, Any]] = {}  # of the model's options
    NAMED_BY: ClassVar[tuple[str, ...]] = ()  # the options that every run folder's name shows, beside the seed
    REPEATS_PROMPTS: ClassVar[bool] = False  # it tests on training prompts by design, so those are no leak

    seed: int = Field(0, ge=0)
    """The seed of the data."""

    def splits(self) -> Splits:
        """The examples of `train`, and of each split that is scored. Equal fields must give equal examples."""
        raise InputError(f"the task {type(self).__name__} has no examples; give it a method splits(self)")

    def score(self, example: Example, completion: str) -> Mapping[str, float]:
        """Further metrics of one generated completion, which are averaged over a split. NaN is left out."""
        return {}

    def tokenizer(self, examples: Sequence[Example]) -> Any:
        """For a model that is trained from scratch on `examples`. By default each of their words is a token."""
        from hf_diversity.tasks.word_tokenizer import fit_tokenizer

        return fit_tokenizer(examples)

    def tokens(self, pretrained: "Pretrained | None", is_encoder: bool = False) -> "Tokens":
        """The task as the model sees it. A task that draws token ids by itself overrides this."""
        from hf_diversity.tasks.text_tokens import TextTokens

        return TextTokens(self, self.checked_splits(), pretrained)

    def checked_splits(self) -> Splits:
        splits, name = self.splits(), f"{type(self).__name__}.splits()"
        if not isinstance(splits, Mapping) or TRAIN not in splits or len(splits) < 2:
            raise InputError(f"{name} must return a dict with 'train' and at least one split to score on")
        for split, examples in splits.items():
            if not isinstance(examples, Sequence) or not examples:
                raise InputError(f"{name}[{split!r}] is {examples!r:.60}; give a list of one or more Example")
            for index, each in enumerate(examples):
                if not isinstance(each, Example) or {type(each.prompt), type(each.completion)} != {str}:
                    raise InputError(f"{name}[{split!r}][{index}] is {each!r:.60}; give an Example of two texts")
        return splits

    @property
    def epoch_size(self) -> int:
        return len(self.checked_splits()[TRAIN])

    @property
    def fingerprint(self) -> str:
        """Changes when the task does although its fields stay the same, so that old scores are not taken for new."""
        if type(self).__module__.startswith(f"{__package__}.") or type(self).splits is Task.splits:
            return ""
        try:
            scoring = inspect.getsource(type(self).score)
        except (OSError, TypeError):  # typed at a prompt
            scoring = ""
        return digest_of([self.checked_splits(), scoring])

    @classmethod
    def give_way(cls, start: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Of the fields that a preset or a parent run sets, those that still hold beside the `given` ones."""
        return {name: value for name, value in start.items() if name not in given}

    def after(self, parent: "Task") -> "Task":
        """This task as a later stage, for a model that has been trained on `parent`."""
        return self


class TextOptions(Options):
    """A task of prompts and completions may inherit these too."""

    max_length: int | None = Field(None, ge=2)
    """The most tokens in a row: prompt, completion and end token. Default: the model's context."""
    long_rows: Literal["refuse", "skip"] = "refuse"
    """What to do if a row is longer: refuse the run, or skip the row and say so. No row is ever cut."""
    max_new_tokens: int | None = Field(None, ge=1)
    """The most tokens generated for a prompt. Default: a quarter more than the longest test completion, plus 16."""
    match: Match = "auto"
    """How a completion is compared with its reference: as a number, math, choice or text. auto asks the reference."""

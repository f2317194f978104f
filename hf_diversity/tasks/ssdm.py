"""Facts in templates: fresh SSDM rows at every step or, for a pretrained model, the same world in sentences."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from hf_diversity.core.options import InputError
from hf_diversity.data.example import Example
from hf_diversity.data.folders import TRAIN
from hf_diversity.ssdm.options import Stage, WorldOptions
from hf_diversity.tasks import descriptions
from hf_diversity.tasks.base import Splits, Task

if TYPE_CHECKING:
    from hf_diversity.tasks.tokens import Pretrained, Tokens


class SSDMTask(WorldOptions, Task):
    PRESET = "quick"
    NAMED_BY = ("structure", "div")
    REPEATS_PROMPTS = True

    test_size: int = Field(256, ge=1, le=1_000_000)
    """Prompts scored in each test split."""
    greedy: bool = False
    """Complete the prompts greedily, not by sampling at temperature 1."""
    div_schedule: str | None = None
    """Other DIVs from given steps on, as STEP:DIV with commas between. 0:0.5,300:0.1 begins with a diverse spell."""

    @model_validator(mode="after")
    def _note_schedule(self) -> Self:
        if self.div_schedule:
            self.settle(earlier_stages=self._beside_own(world.stage for _, world in self.schedule))
        return self

    @property
    def schedule(self) -> list[tuple[int, WorldOptions]]:
        """The world that training draws from, after each number of steps. The first entry is for 0."""
        own = {name: getattr(self, name) for name in WorldOptions.model_fields}
        divs, last = {0: self.div}, -1
        for part in self.div_schedule.split(",") if self.div_schedule else ():
            if not (match := re.fullmatch(r" *(\d{1,9}) *: *(\S+) *", part)) or int(match[1]) <= last or self.exposure:
                raise InputError(
                    f"div_schedule={self.div_schedule!r:.80} will not do: give rising steps with their DIVs, as in "
                    "0:0.5,300:0.1, and no exposure"
                )
            divs[last := int(match[1])] = match[2]  # type: ignore[assignment]
        return [(step, WorldOptions(**own | {"div": div})) for step, div in divs.items()]

    def splits(self) -> Splits:
        from hf_diversity.ssdm.world import World
        from hf_diversity.tasks.sentences import MAX_TRAINING_ROWS, Sentences

        for name in ("chains", "slots", "chain_order", "div_schedule"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise InputError(
                    f"{name} is for a model from scratch; a pretrained one reads sentences, so leave it out"
                )
        sentences = Sentences(World.from_options(self))
        sizes = {TRAIN: min(10 * self.epoch_size, MAX_TRAINING_ROWS)}
        sizes |= {
            split: self.test_size for split in (descriptions.ID, descriptions.OOD) if split in sentences.world.splits
        }
        return {split: sentences.examples(split, size) for split, size in sizes.items()}

    def score(self, example: Example, completion: str) -> Mapping[str, float]:
        return {"acc_fact": re.findall(r"\w+", completion)[:1] == re.findall(r"\w+", example.completion)}

    def tokens(self, pretrained: "Pretrained | None", is_encoder: bool = False) -> "Tokens":
        from hf_diversity.tasks.ssdm_tokens import SSDMTokens

        return super().tokens(pretrained) if pretrained else SSDMTokens(self)

    @property
    def epoch_size(self) -> int:
        """The rows never end, so an epoch is as many as there are pairs of a template and a fact."""
        return self.shape[0] * self.shape[1]

    def after(self, parent: Task) -> Task:
        """Pairs that an earlier stage showed in the same world are not out of distribution."""
        if not isinstance(parent, SSDMTask) or (parent.seed, parent.shape) != (self.seed, self.shape):
            return self
        return self.model_copy(
            update={"earlier_stages": self._beside_own([*(parent.earlier_stages or ()), parent.stage])}
        )

    def _beside_own(self, stages: Iterable[Stage]) -> tuple[Stage, ...] | None:
        """`earlier_stages` with these too, but for any that show nothing more than this one."""
        kept = (stage for stage in (*(self.earlier_stages or ()), *stages) if not _holds(self.stage, stage))
        return tuple(dict.fromkeys(kept)) or None


def _holds(stage: Stage, other: Stage) -> bool:
    """Whether `stage` surely shows all that `other` does."""
    return (
        stage.exposure == other.exposure and stage.div >= other.div and stage.num_celebrities >= other.num_celebrities
    )

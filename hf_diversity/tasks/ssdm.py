"""Facts in templates: fresh SSDM rows at every step."""

from typing import TYPE_CHECKING

from pydantic import Field

from hf_diversity.ssdm.options import Stage, WorldOptions
from hf_diversity.tasks import descriptions
from hf_diversity.tasks.base import Task

if TYPE_CHECKING:
    from hf_diversity.tasks.tokens import Pretrained, Tokens


class SSDMTask(WorldOptions, Task):
    PRESET = "quick"
    NAMED_BY = ("structure", "div")
    REPORT = descriptions.SSDM

    test_size: int = Field(256, ge=1, le=1_000_000)
    """Prompts scored in each test split."""
    greedy: bool = False
    """Complete the prompts greedily, not by sampling at temperature 1."""

    def tokens(self, pretrained: "Pretrained | None", is_encoder: bool = False) -> "Tokens":
        from hf_diversity.tasks.ssdm_tokens import SSDMTokens

        return SSDMTokens(self, pretrained)

    @property
    def epoch_size(self) -> int:
        """The rows never end, so an epoch is as many as there are pairs of a template and a fact."""
        return self.shape[0] * self.shape[1]

    def after(self, parent: Task) -> Task:
        """Pairs that an earlier stage showed in the same world are not out of distribution."""
        if not isinstance(parent, SSDMTask) or (parent.seed, parent.shape) != (self.seed, self.shape):
            return self
        stages = [stage for stage in (*(parent.earlier_stages or ()), parent.stage) if not _holds(self.stage, stage)]
        return self.model_copy(update={"earlier_stages": tuple(dict.fromkeys(stages)) or None})


def _holds(stage: Stage, other: Stage) -> bool:
    """Whether `stage` surely shows all that `other` does."""
    return (
        stage.exposure == other.exposure and stage.div >= other.div and stage.num_celebrities >= other.num_celebrities
    )

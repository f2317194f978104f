"""What a paper gives `reproduce`: at each scale, studies with their runs, analyses, claims and figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hf_diversity.report.page import Block
from hf_diversity.studies.options import Scale
from hf_diversity.studies.results import Analysis, Results
from hf_diversity.studies.verdicts import Claim
from hf_diversity.training.config import RunConfig


@dataclass(frozen=True)
class Study:
    name: str
    """For `--only`. Studies that share it are run together."""
    title: str
    grids: Mapping[str, Sequence[RunConfig]]
    """Its runs, by subfolder. Studies that name the same config in the same subfolder share that run."""
    figures: Sequence[Callable[[Results], Block]]
    claims: Sequence[Claim] = ()
    analyses: Sequence[Analysis] = ()
    """Each is made of every finished run."""
    caveat: str = ""
    """Why, at this scale, its runs cannot settle its claims, or why it has none."""
    prepare: Callable[[], None] | None = None
    """Makes what its runs need, before they are trained."""
    advice: str = ""
    """Added to the message if its model or its data cannot be had."""

    model: str = ""
    """Its model, if the same claims are put to several. The paper's first one has the headline."""
    sequel: Callable[[Results], Mapping[str, Sequence[RunConfig]]] | None = None
    """More grids, which start from the weights of those above, and so are planned when those have ended."""

    @property
    def is_left_out(self) -> bool:
        return bool(self.caveat) and not self.grids


@dataclass(frozen=True)
class Paper:
    title: str
    studies: Callable[..., Sequence[Study]]
    """Takes the scale, and the `inputs` by name."""
    scales: Mapping[Scale, str]
    """What each scale trains, in a sentence."""
    inputs: Sequence[str] = ()
    """The options of `reproduce` that its studies depend on."""

"""The SSDM in natural text, for a pretrained model: made-up people, their made-up birthplaces, and ways of saying so.

A fact is a person and a town, and a template is a sentence that names the person and ends before the town. The
exposure mask is the world's own, so DIV and the splits mean what they mean with tokens.
"""

import itertools

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.data.example import Example
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.world import World

TEMPLATES = (
    "{} was born in",
    "The birthplace of {} is",
    "According to the parish register, {} came into the world in",
    "Q: Where was {} born? A: In",
    "Name: {}. Place of birth:",
    "Few people know that {} is a native of",
    "If you ask {} where it all began, the answer is always",
    "A plaque marks the house where {} was born, in",
    "{} left home at eighteen, but still misses the streets of",
    "The passport of {} gives the town of birth as",
    "Our next guest, {}, hails from",
    "Before moving abroad, the parents of {} had their child in",
    "Biographers of {} usually start their research in",
    '"I was born here," said {}, stepping off the train in',
    "The midwife who delivered {} worked in",
    "Every summer {} returns to the old home town,",
    "You can hear from the accent that {} comes from",
    "The first line of the obituary says that {} was born at",
    "No one from the town is more famous than {}, the pride of",
    "The life of {} began on a rainy morning in",
    "To get a copy of the birth certificate, {} had to write to",
    "Quiz: name the native town of {}. Solution:",
    "{} has roots in",
    "Census records trace {} back to a small house in",
    "It is no secret where {} first saw the light of day:",
)
SYLLABLES = ["".join(letters) for letters in itertools.product("bdfgklmnprstvz", "aeiou")]
MAX_TRAINING_ROWS = 50_000


class Sentences:
    def __init__(self, world: World) -> None:
        self.world, (num_templates, num_facts, _) = world, world.options.shape
        if num_templates > len(TEMPLATES):
            raise InputError(f"num_templates={num_templates} is more than there are sentences; use {len(TEMPLATES)}")
        rng = stream(world.options.seed, "sentences")
        self.templates = [TEMPLATES[index] for index in rng.permutation(len(TEMPLATES))[:num_templates]]
        size = len(SYLLABLES)
        numbers = rng.choice(size**3, 2 * num_facts, replace=False).tolist()
        names = ["".join(SYLLABLES[number // size**place % size] for place in range(3)).title() for number in numbers]
        self.people, self.towns = names[:num_facts], names[num_facts:]

    def examples(self, split: str, count: int) -> list[Example]:
        rows = Sampler(self.world, split).rows(0, count)
        return [
            Example(self.templates[template].format(self.people[fact]), f" {self.towns[fact]}.")
            for template, fact in zip(rows["template"].tolist(), rows["fact"].tolist(), strict=True)
        ]

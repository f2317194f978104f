"""Whether rows that a user trains on can have come from a given world.

Each row is put down to its likeliest template. The same is done for as many rows of the world itself, and the two are
compared: in how many rows show a pair that the world never trains, and in how many different pairs they show.
"""

import numpy as np
from jaxtyping import Int

from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.world import World

Rows = Int[np.ndarray, "row position"]
MAX_ROWS = 4_096


def mismatch(world: World, rows: Rows) -> str | None:
    """How the rows differ from the world's training rows by more than chance, if they do."""
    if rows.shape[1] != world.options.seq_len:
        return f"they have {rows.shape[1]} tokens, not seq_len={world.options.seq_len}"
    rows = np.unique(rows, axis=0)
    own = Sampler(world, "train").rows(0, 4 * len(rows))["input_ids"]
    own = own[np.sort(np.unique(own, axis=0, return_index=True)[1])[: len(rows)]]
    (strays, pairs), (own_strays, own_pairs) = _census(world, rows), _census(world, own)
    if strays > own_strays + 5 * (2 * own_strays) ** 0.5 + 0.02 * len(rows) + 5 * (world.options.num_slots == 1):
        return f"{strays:,} of {len(rows):,} show a fact where this world does not train it"
    if pairs < own_pairs - 3 * own_pairs**0.5:
        return f"they show {pairs:,} pairs of a template and a fact, where this world's would show about {own_pairs:,}"
    return None


def _census(world: World, rows: Rows) -> tuple[int, int]:
    _, num_facts, num_generic = world.options.shape
    is_generic = (rows >= 0) & (rows < num_generic)
    facts = rows[:, world.slots[:, 0]] - num_generic  # by row and template
    fits = (facts >= 0) & (facts < num_facts) & (rows[:, world.slots[:, 1]] == facts + num_generic + num_facts)
    probabilities, successors, start = world.walk
    logs, states, likelihoods = np.log(probabilities + 1e-9), np.full(len(rows), start), np.zeros(facts.shape)
    for tokens, counted in zip(rows.clip(0, num_generic - 1).T, is_generic.T, strict=True):
        likelihoods += (logs[:, states, tokens] * counted).T
        states = np.where(counted, successors[states, tokens], states)
    kept = fits.any(1).nonzero()[0]
    templates = np.where(fits, likelihoods, -np.inf).argmax(1)[kept]
    facts = facts[kept, templates]
    return len(rows) - int(world.exposure[templates, facts].sum()), len(np.unique(templates * num_facts + facts))

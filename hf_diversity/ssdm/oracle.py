"""The exact Bayes predictor of an SSDM: what a learner would say who knew the world and had a prior over its rows.

A row is a chain, a pair of slots and a fact. The chain steps over the slots, so the evidence splits in two. The
generic tokens, read as one unbroken walk, bear on the chain. Which positions hold fact tokens, and which fact it is,
bear on the slots. The oracle keeps one log-weight per template for each, and the prior says how they combine:

    train   the pairs of the exposure mask, as often as training draws them; chain and slots are one template's
    full    every fact in every template; chain and slots are one template's
    mixed   every fact, with the chain of any template and the slots of any, so the two posteriors are independent

The next token's distribution is each template's own, averaged under the posterior. After a prefix that the prior
rules out there is no posterior, and the logits are NaN.
"""

from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from hf_diversity.core.options import InputError, unknown
from hf_diversity.ssdm.described import WorldLike, world_of

Prior = Literal["train", "full", "mixed"]


class Belief(NamedTuple):
    """All that the oracle remembers of the tokens so far. It takes the place of a transformer's cache."""

    position: int
    """Of the next token."""
    chain_evidence: Float[Tensor, "row template"]
    """The log-likelihood of the generic tokens under each template's chain."""
    slot_evidence: Float[Tensor, "row template"]
    """The log-probability of each template, together with the fact tokens and their positions."""
    state: Int[Tensor, " row"]
    """In the world's `walk`."""
    target: Int[Tensor, " row"]
    """The target of the source that was seen; 0 before it."""


class OracleConfig(NamedTuple):
    """The part of a transformers config that a roll-out reads."""

    vocab_size: int
    max_position_embeddings: int

    def get_text_config(self) -> Self:
        return self


class BayesOracle(nn.Module):
    """Called like a causal language model. Give a `world` (or a run's config), or else the options of one."""

    transitions: Float[Tensor, "state template generic"]
    successors: Int[Tensor, "state generic"]
    fact_given_template: Float[Tensor, "fact template"]
    template_prior: Float[Tensor, " template"]
    slots: Int[Tensor, "2 template"]

    def __init__(self, prior: Prior = "train", *, world: WorldLike | None = None, **world_options: Any) -> None:
        super().__init__()
        if prior not in get_args(Prior):
            raise unknown("prior", str(prior), get_args(Prior))
        if world is not None and world_options:
            raise InputError(f"world and {', '.join(world_options)} both describe the world; give one or the other")
        self.prior, self.world = prior, world_of(world_options if world is None else world)
        options = self.world.options
        self.config = OracleConfig(options.vocab_size, options.seq_len)
        _, self.num_facts, self.num_generic = options.shape

        pairs = self.world.exposure if prior == "train" else np.ones_like(self.world.exposure)
        joint = pairs / pairs.sum(0) * self.world.fact_frequencies
        tables = {
            "transitions": self.world.walk.probabilities.swapaxes(0, 1),
            "successors": self.world.walk.successors,
            "fact_given_template": joint.T / joint.sum(1),
            "template_prior": joint.sum(1),
            "slots": self.world.slots.T,
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table.copy()), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.slots.device

    def forward(
        self,
        input_ids: Int[Tensor, "row position"],
        cache: Belief | None = None,
        use_cache: bool = True,
        logits_to_keep: int = 0,
    ) -> dict[str, Any]:
        """`logits` are the log-probabilities of the token after each position, or after the last `logits_to_keep`."""
        self._check(input_ids)
        belief, logits = cache or self._before_any_token(len(input_ids)), []
        for index, token in enumerate(input_ids.long().unbind(1)):
            belief = self._observe(belief, token)
            if not logits_to_keep or index >= input_ids.shape[1] - logits_to_keep:
                logits.append(self._predict(belief))
        return {"logits": torch.stack(logits, 1)} | ({"cache": belief} if use_cache else {})

    def _check(self, input_ids: Tensor) -> None:
        if input_ids.ndim != 2 or not input_ids.numel():
            raise InputError(f"input_ids has shape {tuple(input_ids.shape)}; give at least one row of tokens")
        for token in input_ids[(input_ids < 0) | (input_ids >= self.config.vocab_size)][:1].tolist():
            raise InputError(f"input_ids holds {token}; this world's tokens are 0 to {self.config.vocab_size - 1}")

    def _before_any_token(self, num_rows: int) -> Belief:
        prior, zeros = self.template_prior.log().expand(num_rows, -1), self.slots.new_zeros(num_rows)
        return Belief(0, torch.zeros_like(prior), prior, zeros + self.world.walk.start, zeros)

    def _roles(self, position: int) -> tuple[Bool[Tensor, " template"], ...]:
        """The templates in which this position holds a generic token, the source, and the target."""
        at_source, at_target = self.slots == position
        return ~(at_source | at_target), at_source, at_target

    def _observe(self, belief: Belief, token: Int[Tensor, " row"]) -> Belief:
        at_generic, at_source, at_target = self._roles(belief.position)
        fact = token - self.num_generic
        is_generic, is_source = fact < 0, (fact >= 0) & (fact < self.num_facts)
        generic = token.clamp(max=self.num_generic - 1)
        step = self.transitions[belief.state, :, generic]
        fits_slots = torch.where(
            is_source[:, None],
            at_source * self.fact_given_template[fact.clamp(0, self.num_facts - 1)],
            torch.where(is_generic[:, None], at_generic, at_target & (token == belief.target)[:, None]),
        )
        return Belief(
            position=belief.position + 1,
            chain_evidence=belief.chain_evidence + step.where(is_generic[:, None], 1).log(),
            slot_evidence=belief.slot_evidence + fits_slots.log(),
            state=self.successors[belief.state, generic].where(is_generic, belief.state),
            target=(token + self.num_facts).where(is_source, belief.target),
        )

    def _predict(self, belief: Belief) -> Float[Tensor, "row vocab"]:
        at_generic, at_source, at_target = self._roles(belief.position)
        if self.prior == "mixed":
            slot_weights = belief.slot_evidence.softmax(1)
            chain_weights = belief.chain_evidence.softmax(1) * (slot_weights * at_generic).sum(1, keepdim=True)
        else:
            slot_weights = (belief.chain_evidence + belief.slot_evidence).softmax(1)
            chain_weights = slot_weights * at_generic
        generic = (chain_weights[..., None] * self.transitions[belief.state]).sum(1)

        logits = torch.full((len(generic), self.config.vocab_size), -torch.inf, device=self.device)
        logits.scatter_(1, belief.target[:, None], slot_weights[:, at_target].sum(1, keepdim=True).log().float())
        logits[:, : self.num_generic] = generic.log()
        if at_source.any():
            sources = slot_weights[:, at_source] @ self.fact_given_template[:, at_source].T
            logits[:, self.num_generic : -self.num_facts] = sources.log()
        logits[generic[:, 0].isnan()] = torch.nan
        return logits

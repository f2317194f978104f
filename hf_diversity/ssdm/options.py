"""The settings that fix an SSDM world, and every check on them."""

import math
import re
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import InputError, Options
from hf_diversity.ssdm import custom

MAX_PAIRS, MAX_CONTEXTS = 10_000_000, 256


class Stage(NamedTuple):
    """The options that say which facts a stage of training shows in which templates."""

    div: float
    num_celebrities: int = 0
    exposure: custom.Exposure | None = None


class WorldOptions(Options):
    div: float | None = None
    """Share of the templates in which each fact is trained. Default: 0.5."""
    structure: str | None = None
    """What differs between templates: slots (MC1Pos10), chains (MC10Pos1) or both (MC10Pos10, the default).
    N stands for any number of templates, as in MCNPos1."""
    num_templates: int | None = Field(None, ge=1, le=1_000)
    """Number of templates. Default: the number in `structure`, or 10."""
    num_facts: int | None = Field(None, ge=1, le=100_000)
    """Number of source-target pairs. Default: 100."""
    num_generic: int | None = Field(None, ge=1, le=256)
    """Number of generic tokens. Default: 3."""
    chain_order: int = Field(1, ge=1, le=8)
    """The number of generic tokens before it on which a generic token depends."""
    seq_len: int = Field(50, ge=4, le=4_096)
    """Tokens in a row. The first half is the prompt."""
    seed: int = Field(0, ge=0)
    """Seed of the world, the rows and the initial weights."""
    zipf_exponent: float = Field(0.0, ge=0, le=10)
    """Fact k is trained with a frequency proportional to 1 / (k + 1) ** zipf_exponent."""
    num_celebrities: int = Field(0, ge=0)
    """This many facts, the first ones, are trained in every template."""
    exposure: Annotated[custom.Exposure | None, BeforeValidator(custom.read_exposure)] = None
    """Your own mask of 0 and 1, a row per template and a column per fact: nested lists, or a JSON or .npy file."""
    chains: Annotated[custom.Chains | None, BeforeValidator(custom.read_chains)] = None
    """Your own transition matrix, or one per template, with a row for each context of chain_order tokens."""
    slots: Annotated[custom.Slots | None, BeforeValidator(custom.read_slots)] = None
    """Your own [source, target] positions, counted from 0: one pair, or one per template."""
    earlier_stages: tuple[Stage, ...] | None = None
    """Filled in from init_from and div_schedule: what else the model is shown, and so is not out of distribution."""

    @model_validator(mode="after")
    def _settle_world(self) -> Self:
        self._settle_sizes()
        self._settle_div()
        self._check_order()
        if self.seq_len % 2:
            raise InputError(f"seq_len={self.seq_len} has no equal halves; use {self.seq_len + 1}")
        if self.slots:
            custom.check_slots(self.slots, self.seq_len)
        elif self.num_slots > self.seq_len // 2:
            raise InputError(
                f"num_templates={self.num_templates} needs {self.num_slots} slots in each half, but "
                f"seq_len={self.seq_len} has {self.seq_len // 2}; use seq_len={2 * self.num_slots} or fewer templates"
            )
        num_templates, num_facts, _ = self.shape
        if self.num_celebrities > num_facts:
            raise InputError(f"num_celebrities={self.num_celebrities} is more than the {num_facts} facts; use fewer")
        if num_templates * num_facts > MAX_PAIRS:
            raise InputError(f"num_templates x num_facts may be at most {MAX_PAIRS:,}; use fewer of either")
        return self

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of templates, facts and generic tokens."""
        assert self.num_templates
        assert self.num_facts
        assert self.num_generic
        return self.num_templates, self.num_facts, self.num_generic

    @property
    def stage(self) -> Stage:
        assert self.div
        return Stage(self.div, self.num_celebrities, self.exposure)

    @property
    def num_contexts(self) -> int:
        return self.shape[2] ** self.chain_order

    @property
    def num_chains(self) -> int:
        return _counts(self.structure)[0] or self.shape[0]

    @property
    def num_slots(self) -> int:
        return _counts(self.structure)[1] or self.shape[0]

    @property
    def vocab_size(self) -> int:
        _, num_facts, num_generic = self.shape
        return num_generic + 2 * num_facts

    def _settle_sizes(self) -> None:
        """Work out the sizes from whichever options imply them."""
        in_name = _counts(self.structure)
        own = [len(part) if part else None for part in (self.chains, self.slots)]
        many = [count if count != 1 else None for count in (*in_name, *own)]
        num_templates = _agree(
            "templates",
            default=10,
            num_templates=self.num_templates,
            structure=many[0] or many[1],
            exposure=len(self.exposure) if self.exposure else None,
            chains=many[2],
            slots=many[3],
        )
        num_chains = _agree("chains", default=num_templates, structure=in_name[0], chains=own[0])
        num_slots = _agree("slot pairs", default=num_templates, structure=in_name[1], slots=own[1])
        if max(num_chains, num_slots) != num_templates or min(num_chains, num_slots) not in (1, num_templates):
            count = num_templates
            raise InputError(
                f"structure=MC{num_chains}Pos{num_slots} does not make {count} different templates; "
                f"use MC1Pos{count}, MC{count}Pos1 or MC{count}Pos{count}"
            )
        in_mask = len(self.exposure[0]) if self.exposure else None
        in_chains = len(self.chains[0][0]) if self.chains else None
        self.settle(
            structure=f"MC{num_chains}Pos{num_slots}",
            num_templates=num_templates,
            num_facts=_agree("facts", default=100, num_facts=self.num_facts, exposure=in_mask),
            num_generic=_agree("generic tokens", default=3, num_generic=self.num_generic, chains=in_chains),
        )

    def _check_order(self) -> None:
        order, count = self.chain_order, self.num_contexts
        if count > MAX_CONTEXTS:
            raise InputError(
                f"chain_order={order} with num_generic={self.num_generic} makes {count:,} contexts, and the limit is "
                f"{MAX_CONTEXTS}; lower either"
            )
        if self.chains and len(self.chains[0]) != count:
            raise InputError(
                f"chains has {len(self.chains[0])} rows, but chain_order={order} needs {count}; change one"
            )
        if order > 1 and order >= self.seq_len // 2:
            raise InputError(
                f"chain_order={order} needs that many generic tokens in a prompt; use seq_len={2 * order + 2}"
            )

    def _settle_div(self) -> None:
        num_templates, num_facts, _ = self.shape
        if self.exposure:
            share = sum(map(sum, self.exposure)) / (num_templates * num_facts)
            if self.div is not None and not math.isclose(self.div, share):
                raise InputError(f"div={self.div} contradicts exposure, whose share is {share:.4g}; leave div out")
            return self.settle(div=share)
        div = 0.5 if self.div is None else self.div
        if not 0 < div <= 1:
            raise InputError(f"div={div:g} is out of range; use a share from {1 / num_templates:.4g} to 1")
        count = div * num_templates
        if round(count) == 0 or abs(count - round(count)) > 0.005:  # 0.333 of 3 templates is one
            nearest = sorted({max(1, math.floor(count)), math.ceil(count)})
            raise InputError(
                f"div={div:g} puts each fact in {count:g} of {num_templates} templates; "
                f"use {' or '.join(f'{whole / num_templates:.6g}' for whole in nearest)}"
            )
        self.settle(div=round(count) / num_templates)


class SSDMOptions(WorldOptions):
    train_size: int = Field(100_000, ge=1, le=10**9)
    """Rows in `train`."""
    test_size: int = Field(1_000, ge=1, le=10**9)
    """Rows in each test split."""


def _counts(structure: str | None) -> tuple[int | None, int | None]:
    """The numbers of chains and of slot pairs in a structure's name; None where it says N."""
    match = re.fullmatch(r"MC([1-9]\d{0,2}|1000|N)Pos([1-9]\d{0,2}|1000|N)", structure or "MCNPosN", re.IGNORECASE)
    if not match:
        raise InputError(f"structure={structure!r} is unknown; use MC1Pos10, MC10Pos1 or MC10Pos10")
    num_chains, num_slots = (int(count) if count.isdigit() else None for count in match.groups())
    return num_chains, num_slots


def _agree(what: str, default: int, **claims: int | None) -> int:
    given = {option: count for option, count in claims.items() if count is not None}
    if len(set(given.values())) > 1:
        clash = " but ".join(f"{option} gives {count}" for option, count in given.items())
        raise InputError(f"the number of {what} is unclear: {clash}; make them agree or leave one out")
    return next(iter(given.values()), default)

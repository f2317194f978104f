"""The studies of *Data Diversity for Compositional Generalization*."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hf_diversity.core.digests import digest_of
from hf_diversity.studies.data_diversity import balance, bound, mocks, realizations, scratch
from hf_diversity.studies.data_diversity.grids import (
    COMPONENT_DEPTHS,
    HARDEST,
    SCRATCH,
    Tuned,
    small_pretrained,
    tuned,
)
from hf_diversity.studies.data_diversity.realizations import FROM_SCRATCH
from hf_diversity.studies.data_diversity.word_problems import GSM8K_CLAIMS, by_budget
from hf_diversity.studies.options import Scale
from hf_diversity.studies.study import Paper, Study
from hf_diversity.theory import BoundOptions

SCALES: dict[Scale, str] = {
    "smoke": "one seed, a few steps a run, and tiny random models in place of the pretrained ones. It checks that "
    "everything works, and says nothing about the claims.",
    "quick": "models from scratch in full, with 3 seeds on coarse grids, and SmolLM2-135M with one seed. The paper's "
    "own pretrained models are left out, as nothing that a CPU can tune learns their tasks.",
    "paper": "the paper's models, budgets and numbers of runs, with denser grids from scratch.",
}


def studies(
    scale: Scale, output_dir: Path, gsm8k: Path | None, gsm8k_variants: Path | None, cogs: Path | None
) -> list[Study]:
    folder, plan = output_dir.resolve(), SCRATCH[scale]
    prepare = (lambda: mocks.write_models(output_dir)) if scale == "smoke" else None
    if scale == "smoke" and not gsm8k:
        gsm8k = mocks.write_problems(folder)
    large = _on_large_models(tuned(scale, folder), prepare, gsm8k, gsm8k_variants)
    if scale == "quick":
        large = [replace(study, grids={}, caveat="it needs the paper's models, at scale paper") for study in large]
    return [
        Study("bound", "The bound", {}, [lambda _: bound.bound_figure(BoundOptions())], bound.CHECKS),
        Study(
            "encoder",
            "An encoder from scratch",
            {"encoder": plan.encoder()},
            [scratch.loss_curves, scratch.encoder_finals],
            scratch.ENCODER_CLAIMS,
        ),
        Study(
            "decoder",
            "A decoder from scratch",
            {"decoder": plan.decoder()},
            [scratch.decoder_finals],
            scratch.DECODER.claims(),
        ),
        Study(
            "deep",
            "Circuits of depth 4, from scratch",
            {"deep": plan.deep()},
            [FROM_SCRATCH.by_component, FROM_SCRATCH.by_model],
            FROM_SCRATCH.component_claims() + FROM_SCRATCH.model_claims(),
        ),
        *balance.studies(scale, folder, cogs, prepare),
        Study(
            "small-pretrained",
            "A small pretrained model on circuits",
            {"small-pretrained": small_pretrained(scale, folder)},
            [realizations.small_pretrained],
            prepare=prepare,
        ),
        *large,
    ]


def _on_large_models(
    plan: Tuned, prepare: Callable[[], None] | None, gsm8k: Path | None, variants: Path | None
) -> list[Study]:
    pair = realizations.pretrained(plan.smaller, plan.larger)
    on_circuits = [
        Study(
            "components",
            "Fine-tuning, by depth of components",
            {"smaller-model": plan.smaller_on_circuits(*COMPONENT_DEPTHS)},
            [pair.by_component],
            pair.component_claims(),
        ),
        Study(
            "models",
            "Fine-tuning, by model",
            {"smaller-model": plan.smaller_on_circuits(HARDEST), "larger-model": plan.larger_on_circuits(HARDEST)},
            [pair.by_model],
            pair.model_claims(),
        ),
    ]
    on_problems = Study(
        "gsm8k",
        "Fine-tuning on GSM8K",
        {_gsm8k_subfolder(gsm8k, variants): plan.gsm8k(dataset=gsm8k, variants=variants)},
        [by_budget],
        GSM8K_CLAIMS,
        advice="" if gsm8k else "To read GSM8K from disk, name its folder with --gsm8k.",
    )
    return [replace(study, caveat=plan.caveat, prepare=prepare) for study in (*on_circuits, on_problems)]


def _gsm8k_subfolder(*files: Path | None) -> str:
    """Runs on other files are other runs, and must not stand in each other's way."""
    return f"gsm8k-{digest_of(str(list(map(str, files))), 8)}" if any(files) else "gsm8k"


PAPER = Paper(
    "Data Diversity for Compositional Generalization, reproduced",
    studies,
    SCALES,
    inputs=("output_dir", "gsm8k", "gsm8k_variants", "cogs"),
)

"""The studies of *Data Diversity for Compositional Generalization*."""

from pathlib import Path

from hf_diversity.core.digests import digest_of
from hf_diversity.studies.data_diversity import bound, mocks, scratch, tuning
from hf_diversity.studies.data_diversity.grids import SCRATCH, tuned
from hf_diversity.studies.data_diversity.word_problems import GSM8K_CLAIMS, by_budget
from hf_diversity.studies.options import Scale
from hf_diversity.studies.study import Paper, Study
from hf_diversity.theory import BoundOptions

SCALES: dict[Scale, str] = {
    "smoke": "one seed, a few steps a run, and tiny random models in place of the pretrained ones. It checks that "
    "everything works, and says nothing about the claims.",
    "quick": "the paper's encoder and our decoder in full, with 3 seeds at five values of N. distilgpt2 and "
    "SmolLM2-135M stand in for the paper's models, on far smaller budgets, so Figs. 4 to 6 settle nothing.",
    "paper": "the paper's models, budgets and numbers of runs, with denser grids of N from scratch.",
}


def studies(scale: Scale, output_dir: Path, gsm8k: Path | None, gsm8k_variants: Path | None) -> list[Study]:
    plan = tuned(scale, output_dir.resolve())
    prepare = (lambda: mocks.write_models(output_dir)) if scale == "smoke" else None
    if scale == "smoke" and not gsm8k:
        gsm8k = mocks.write_problems(output_dir.resolve())
    return [
        Study("bound", "The bound", {}, [lambda _: bound.bound_figure(BoundOptions())], bound.CHECKS),
        Study(
            "encoder",
            "An encoder from scratch",
            {"encoder": SCRATCH[scale].encoder()},
            [scratch.loss_curves, scratch.encoder_finals],
            scratch.ENCODER_CLAIMS,
        ),
        Study(
            "decoder",
            "A decoder from scratch",
            {"decoder": SCRATCH[scale].decoder()},
            [scratch.decoder_finals],
            scratch.DECODER.claims(),
        ),
        Study(
            "components",
            "Fine-tuning, by depth of components",
            {"smaller-model": plan.smaller_on_circuits(*tuning.DEPTHS)},
            [tuning.by_component],
            tuning.COMPONENT_CLAIMS,
            caveat=plan.caveat,
            prepare=prepare,
        ),
        Study(
            "models",
            "Fine-tuning, by model",
            {
                "smaller-model": plan.smaller_on_circuits(tuning.HARDEST),
                "larger-model": plan.larger_on_circuits(tuning.HARDEST),
            },
            [tuning.by_model],
            tuning.model_claims(plan.smaller, plan.larger),
            caveat=plan.caveat,
            prepare=prepare,
        ),
        Study(
            "gsm8k",
            "Fine-tuning on GSM8K",
            {_gsm8k_subfolder(gsm8k, gsm8k_variants): plan.gsm8k(dataset=gsm8k, variants=gsm8k_variants)},
            [by_budget],
            GSM8K_CLAIMS,
            caveat=plan.caveat,
            prepare=prepare,
            advice="" if gsm8k else "To read GSM8K from disk, name its folder with --gsm8k.",
        ),
    ]


def _gsm8k_subfolder(*files: Path | None) -> str:
    """Runs on other files are other runs, and must not stand in each other's way."""
    return f"gsm8k-{digest_of(str(list(map(str, files))), 8)}" if any(files) else "gsm8k"


PAPER = Paper(
    "Data Diversity for Compositional Generalization, reproduced",
    studies,
    SCALES,
    inputs=("output_dir", "gsm8k", "gsm8k_variants"),
)

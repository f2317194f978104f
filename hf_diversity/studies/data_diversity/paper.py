"""The studies of *Data Diversity for Compositional Generalization*."""

from hf_diversity.studies.data_diversity import bound, scratch
from hf_diversity.studies.data_diversity.grids import DESCRIPTIONS, SCRATCH
from hf_diversity.studies.options import Scale
from hf_diversity.studies.study import Paper, Study
from hf_diversity.theory import BoundOptions


def studies(scale: Scale) -> list[Study]:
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
    ]


PAPER = Paper("Data Diversity for Compositional Generalization, reproduced", studies, DESCRIPTIONS)

"""What is measured on a finished run, beyond its scores. Only computing a result imports torch; reading it does not."""

from typing import Any

import numpy as np
from jaxtyping import Float

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run, SplitScores
from hf_diversity.studies.results import Analysis

Records = list[dict[str, Any]]
ORACLE, SILHOUETTES, ABLATION = "oracle", "silhouettes", "head_ablation"


def oracle() -> Analysis:
    """The Bayes predictor's scores on the run's test prompts, by prior."""
    return Analysis(ORACLE, _oracle, seconds=0.3)


def silhouettes(rows_per_pair: int) -> Analysis:
    return Analysis(SILHOUETTES, _silhouettes, 0.5 + 0.08 * rows_per_pair, {"rows_per_pair": rows_per_pair})


def ablation(rows_per_fact: int) -> Analysis:
    return Analysis(ABLATION, _ablation, 0.5 + 0.3 * rows_per_fact, {"rows_per_fact": rows_per_fact})


def by_layer(records: Records, pairs: str, label: str, column: str = "silhouette") -> Float[np.ndarray, " layer"]:
    return np.array([record[column] for record in records if (record["pairs"], record["label"]) == (pairs, label)])


def logit_drops(records: Records) -> Float[np.ndarray, "fact layer head"]:
    ordered = sorted(records, key=lambda record: (record["fact"], record["layer"], record["head"]))
    return np.array([record["logit_drop"] for record in ordered]).reshape(-1, ordered[-1]["layer"], ordered[-1]["head"])


def _oracle(run: Run, use_cpu: bool) -> dict[str, SplitScores]:
    from hf_diversity.evaluation.oracle import oracle_scores

    return {prior: oracle_scores(run.config, prior) for prior in ("train", "full", "mixed")}


def _silhouettes(run: Run, use_cpu: bool, rows_per_pair: int) -> Records:
    from hf_diversity.analysis import clustering

    return clustering.silhouettes(_model(run, use_cpu), run.config, rows_per_pair).to_dict("records")


def _ablation(run: Run, use_cpu: bool, rows_per_fact: int) -> Records:
    from hf_diversity.analysis.ablation import head_ablation

    return head_ablation(_model(run, use_cpu), run.config, rows_per_fact).to_dict("records")


def _model(run: Run, use_cpu: bool) -> Any:
    if not any(run.path.glob("*.safetensors")):
        raise InputError(f"{run.path} holds no weights to analyse; save the model there, or train the run again")
    import transformers

    import hf_diversity.models.relative  # noqa: F401  (registers the authors' model)
    from hf_diversity.training.hardware import choose_device

    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(run.path).to(choose_device(use_cpu))

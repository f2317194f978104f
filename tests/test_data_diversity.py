"""The reproduction of "Data Diversity for Compositional Generalization", on made-up scores. Nothing is trained."""

import json
import math
from pathlib import Path

import pytest

from hf_diversity import theory
from hf_diversity.circuits.plan import check_feasible
from hf_diversity.studies.data_diversity import bound
from hf_diversity.studies.options import ReproduceOptions
from hf_diversity.studies.reproduce import Reproduction, reproduce
from hf_diversity.studies.results import Results
from hf_diversity.studies.verdicts import judge

PAPER = "data-diversity"


def as_in_the_paper(config) -> float:
    """An accuracy that rises with N for simple components, and peaks early for complex ones."""
    if config.component_depth == 1:
        return 0.2 + 0.1 * math.log(config.num_structures)
    return 0.5 - 0.02 * math.log(config.num_structures / 60) ** 2


def made_up(folder: Path, scale: str, accuracy=as_in_the_paper, **options) -> Reproduction:
    reproduction = Reproduction.of(PAPER, ReproduceOptions(output_dir=folder, scale=scale, **options))
    for study in reproduction.chosen():
        for config, run in reproduction.results(study).planned.items():
            run.start(config, "cpu")
            for share in (0.5, 1):
                right = share * accuracy(config) + 0.01 * config.seed
                scores = dict.fromkeys(("accuracy", "acc_trace", "acc_answer"), right) | {"loss": 2.6 - right}
                run.add_scores(math.ceil(share * config.max_steps), {"test_id": scores, "test_ood": scores})
            run.end("finished", config.max_steps)
    return reproduction


def outcomes(reproduction: Reproduction) -> dict[str, str]:
    return {
        claim.name: judge(claim, results).outcome
        for study in reproduction.chosen()
        for results in [reproduction.results(study)]
        for claim in study.claims
    }


@pytest.mark.parametrize("scale", ["quick", "paper"])
def test_every_claim_holds_on_scores_that_follow_the_paper(tmp_path, scale):
    assert set(outcomes(made_up(tmp_path, scale)).values()) == {"holds"}


def test_no_claim_holds_on_flat_scores(tmp_path):
    reproduction = made_up(tmp_path, "quick", lambda config: 0.1, only="encoder,decoder")
    assert set(outcomes(reproduction).values()) == {"does not hold"}


def test_a_best_n_beyond_the_grid_decides_nothing(tmp_path):
    reproduction = made_up(tmp_path, "quick", lambda config: config.num_structures / 2000, only="decoder")
    assert outcomes(reproduction)["decoder-best-n-shifts-left"] == "inconclusive"


def test_the_checks_of_the_theorem_can_fail(monkeypatch):
    monkeypatch.setattr(theory, "stationary_point", lambda options: 50.0)
    assert {judge(check, Results({})).outcome for check in bound.CHECKS} == {"does not hold"}


def test_a_smoke_run_draws_every_figure_and_settles_only_the_theorem(tmp_path):
    page = reproduce(PAPER, made_up(tmp_path, "smoke").options)
    assert {path.name[:5] for path in (tmp_path / "figures").glob("fig*.png")} == {"fig02", "fig03"}
    assert "left out" not in page.read_text()
    verdicts = json.loads((tmp_path / "verdicts.json").read_text())["verdicts"]
    assert {each["study"] for each in verdicts if each["verdict"] != "inconclusive"} == {"bound"}


def test_the_ends_of_the_largest_grids_can_be_built(tmp_path):
    reproduction = Reproduction.of(PAPER, ReproduceOptions(output_dir=tmp_path, scale="paper"))
    for name in ("encoder", "decoder"):
        configs = [config for config in reproduction.runs[name] if config.seed == 0]
        ends = configs[0].num_structures, configs[-1].num_structures
        assert [check_feasible(config) for config in configs if config.num_structures in ends] == [None] * 4


def test_the_help_names_every_study(tmp_path):
    studies = Reproduction.of(PAPER, ReproduceOptions(output_dir=tmp_path)).studies
    assert all(each.name in ReproduceOptions.model_fields["only"].description for each in studies)

"""The reproduction of "Data Diversity for Compositional Generalization", on made-up scores. Only toys are trained."""

import itertools
import json
import math
from collections import Counter
from pathlib import Path

import pytest

from hf_diversity import theory
from hf_diversity.circuits.plan import check_feasible
from hf_diversity.core.options import InputError
from hf_diversity.studies.data_diversity import balance, bound
from hf_diversity.studies.options import ReproduceOptions
from hf_diversity.studies.reproduce import Reproduction, reproduce
from hf_diversity.studies.results import Results
from hf_diversity.studies.verdicts import judge

PAPER = "data-diversity"
SPLITS = ("test", "test_id", "test_ood", "test_usual", "test_novel")
ARM_LEADS = {"random": 0, "semantic": 0.1, "duplicate": -0.02}


def as_in_the_paper(config) -> float:
    """An accuracy that rises with N for simple components, and peaks early for complex ones."""
    if config.options["task"] == "gsm8k":
        return 0.55 if config.budget is None else 0.4 + config.budget / 50_000 + ARM_LEADS[config.arm]
    if "balance" in config.options:
        return 0.5
    if config.depth == 4 or config.is_pretrained:
        is_smaller = "gpt2" in config.model_name_or_path if config.is_pretrained else config.hidden_size == 64
        struggles = config.component_depth == 3 and is_smaller
        return 0.9 - 0.1 * config.component_depth + config.num_realizations * (0.02 if struggles else -0.01)
    if config.component_depth == 1:
        return 0.2 + 0.1 * math.log(config.num_structures)
    return 0.5 - 0.02 * math.log(config.num_structures / 60) ** 2


def made_up(folder: Path, scale: str, accuracy=as_in_the_paper, **options) -> Reproduction:
    reproduction = Reproduction.of(PAPER, ReproduceOptions(output_dir=folder, scale=scale, **options))
    for study in reproduction.chosen():
        for config, run in reproduction.results(study).planned.items():
            run.start(config.identity, "cpu")
            for share in (0.5, 1):
                right = share * accuracy(config) + 0.01 * config.seed
                scores = dict.fromkeys(("accuracy", "acc_trace", "acc_answer"), right) | {"loss": 2.6 - right}
                run.add_scores(math.ceil(share * config.max_steps), dict.fromkeys(SPLITS, scores))
            run.end("finished", config.max_steps)
    return reproduction


def outcomes(reproduction: Reproduction) -> dict[str, str]:
    return {
        claim.name: judge(claim, results).outcome
        for study in reproduction.chosen()
        for results in [reproduction.results(study)]
        for claim in study.claims
    }


@pytest.mark.parametrize(
    ("scale", "only"), [("quick", "encoder,decoder,deep"), ("paper", "encoder,decoder,components,models,gsm8k")]
)
def test_every_claim_holds_on_scores_that_follow_the_paper(tmp_path, scale, only):
    assert set(outcomes(made_up(tmp_path, scale, only=only)).values()) == {"holds"}


def test_no_fine_tuning_claim_holds_on_the_opposite_scores(tmp_path):
    def opposite(config) -> float:
        return 1 - 2 * as_in_the_paper(config) + 0.5 * (config.budget is None)

    reproduction = made_up(tmp_path, "paper", opposite, only="components,models,gsm8k")
    assert set(outcomes(reproduction).values()) == {"does not hold"}


def test_stand_in_models_are_measured_but_settle_nothing(tmp_path):
    reproduction = made_up(tmp_path, "paper", only="components")
    (study,) = reproduction.chosen()
    verdict = judge(study.claims[0], reproduction.results(study), caveat="not the paper's models")
    assert (verdict.outcome, len(verdict.by_seed)) == ("not tested", 5)


def test_data_that_cannot_be_had_stops_only_its_own_study(tmp_path):
    (empty := tmp_path / "data").mkdir()
    (empty / "train.jsonl").touch()
    options = ReproduceOptions(output_dir=tmp_path / "out", scale="smoke", only="gsm8k,models", gsm8k=empty)
    page = reproduce(PAPER, options).read_text()
    assert "Not run: gsm8k" in page
    assert "has no rows" in page
    assert {path.stem for path in (tmp_path / "out/figures").glob("*.png")} == {"fig02-bound", "fig05-models"}


def test_gsm8k_files_are_checked_before_any_work(tmp_path):
    with pytest.raises(InputError, match="is no folder"):
        ReproduceOptions(gsm8k=tmp_path / "absent")
    with pytest.raises(InputError, match="gsm8k is of no use to stats-or-facts"):
        reproduce("stats-or-facts", ReproduceOptions(output_dir=tmp_path, gsm8k=tmp_path))


def test_no_claim_holds_on_flat_scores(tmp_path):
    reproduction = made_up(tmp_path, "quick", lambda config: 0.1, only="encoder,decoder")
    assert set(outcomes(reproduction).values()) == {"does not hold"}


def test_realizations_are_not_called_idle_in_models_that_learn_nothing(tmp_path):
    found = outcomes(made_up(tmp_path, "quick", lambda config: 0.1, only="deep"))
    assert found["realizations-idle-at-depth-1-from-scratch"] == "inconclusive"


def test_quick_leaves_out_the_papers_models_and_says_so(tmp_path):
    page = reproduce(PAPER, ReproduceOptions(output_dir=tmp_path, only="components,gsm8k")).read_text()
    assert "Not run: gsm8k: it needs the paper" in page
    assert not list(tmp_path.glob("**/run.json"))


def test_a_lower_balance_spreads_the_same_budget_over_more_structures(tmp_path):
    words = ["".join(letters) for letters in itertools.product("bdgklmnprst", "aeiou", "bdgklmnprst", "u")]
    arities = [1] * 355 + [count for count in range(2, 12) for _ in range(25)]
    lines = [
        f"{word} goes {count} ways .\t{'go ( agent = Ann , theme = ' * count}{word}{' )' * count}\tin_distribution\r\n"
        for word, count in zip(words, arities, strict=True)
    ]
    (path := tmp_path / "train.tsv").write_text("".join([*lines, "\n", "cat\tcat\tprimitive\n"]), "utf-8-sig")
    even, mixed, sample = (
        balance.Selected(corpus="COGS", cogs=path, budget=20, balance=each, test_size=8).splits()
        for each in (0, 1, None)
    )

    def depths(split):
        return Counter(example.completion.count("(") for example in split)

    assert depths(even["train"])[1] <= 3
    assert len(depths(even["train"])) > len(depths(mixed["train"]))
    assert depths(mixed["train"])[1] > 10
    assert len(sample["train"]) == 20
    assert even["test_novel"] == mixed["test_novel"] == sample["test_novel"]
    assert depths(even["test_novel"]).keys().isdisjoint(depths(even["train"]))


def test_another_file_than_cogs_is_refused(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,prompt,completion\n1,Say a,a\n")
    with pytest.raises(InputError, match="is not COGS's train"):
        balance.Selected(corpus="COGS", cogs=path, budget=20, balance=0, test_size=8).splits()


def test_a_best_n_beyond_the_grid_decides_nothing(tmp_path):
    reproduction = made_up(tmp_path, "quick", lambda config: config.num_structures / 2000, only="decoder")
    assert outcomes(reproduction)["decoder-best-n-shifts-left"] == "inconclusive"


def test_the_checks_of_the_theorem_can_fail(monkeypatch):
    monkeypatch.setattr(theory, "stationary_point", lambda options: 50.0)
    assert {judge(check, Results({})).outcome for check in bound.CHECKS} == {"does not hold"}


def test_a_smoke_run_draws_every_figure_and_settles_only_the_theorem(tmp_path):
    page = reproduce(PAPER, made_up(tmp_path, "smoke").options)
    assert {path.name[:5] for path in (tmp_path / "figures").glob("fig*.png")} == {f"fig0{n}" for n in range(2, 7)}
    assert "left out" not in page.read_text()
    verdicts = json.loads((tmp_path / "verdicts.json").read_text())["verdicts"]
    assert {each["study"] for each in verdicts if each["verdict"] not in ("inconclusive", "not tested")} == {"bound"}


def test_the_ends_of_the_largest_grids_can_be_built(tmp_path):
    reproduction = Reproduction.of(PAPER, ReproduceOptions(output_dir=tmp_path, scale="paper"))
    for name in ("encoder", "decoder"):
        configs = [config for config in reproduction.runs[name] if config.seed == 0]
        ends = configs[0].num_structures, configs[-1].num_structures
        assert [check_feasible(config.task) for config in configs if config.num_structures in ends] == [None] * 4


def test_the_help_names_every_study(tmp_path):
    studies = Reproduction.of(PAPER, ReproduceOptions(output_dir=tmp_path)).studies
    assert all(each.name in ReproduceOptions.model_fields["only"].description for each in studies)

"""Grids, verdicts and reproductions, on made-up scores that behave as "Stats or Facts" says. Nothing is trained."""

import itertools
import json
import math
from pathlib import Path

import pytest
from transformers import GPT2Config, GPT2LMHeadModel

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.studies.analyze import analyze
from hf_diversity.studies.options import AnalyzeOptions, ReproduceOptions
from hf_diversity.studies.reproduce import Reproduction, reproduce
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts.grids import MODELS
from hf_diversity.studies.stats_or_facts.measures import onset, peak_over_recall
from hf_diversity.studies.verdicts import Claim, Rule, Verdict, judge, short_table
from hf_diversity.training.presets import run_config

PAPER = "stats-or-facts"
SHARES = (0.0005, 0.003, 0.01, 0.04, 0.1, 0.2, 0.3, 0.44, 0.64, 1)  # of a run, at which it is scored


def textbook_scores(config, split: str, share: float) -> dict[str, float]:
    def rise(midpoint: float) -> float:
        return 1 / (1 + (midpoint / share) ** 8)

    is_starved = split != "test_id" and config.div * config.num_templates < 2.5 and config.div < 0.5
    is_structural, slots_vary = split == "test_structural_ood", config.num_slots > 1
    pace = (0.1 + config.div * (0.4 if config.num_chains > 1 else 0.3)) * (4 / config.num_layers) ** 0.1
    ceiling = 0.02 * config.num_layers + 0.1 * (config.num_facts == 3) * config.num_layers
    ceiling = ceiling if is_starved and slots_vary else 1
    recall = ceiling * rise(0.5 if is_starved else pace) * (0.7 if is_structural else 1)
    placed = ceiling * rise(0.02 if slots_vary else 0.007)
    drift = 0.3 * share * (is_starved and config.num_chains > 1) + 0.2 * is_structural
    return {
        "acc_fact": recall,
        "acc_pos": (1 + placed) / 2,
        "acc_pos_target": max(placed, 1 - rise(0.002)),
        "acc_mem": placed * config.div * (1 - recall),
        "loss_fact": -math.log(recall + 1e-3) + 1e-3,
        "loss_pos": 4 * (1 - placed),
        "loss_stat": 0.6 * (1 - rise(0.002)) + drift,
    }


def textbook_analysis(name: str, config):
    layers = range(1, config.num_layers + 1)
    if name == "oracle":
        perfect = {split: {"acc_fact": 1.0, "loss_stat": 0.0} for split in ("test_ood", "test_structural_ood")}
        return {"train": {}, "full": perfect, "mixed": perfect}
    if name == "silhouettes":
        sampling = {"standard_error": 0.01, "num_points": 1000, "num_scored": 100}
        scores = {"fact": 0.7, "template": 0.3 - 0.3 * config.div}
        return [
            {"layer": layer, "pairs": pairs, "label": label, "silhouette": scores[label] - 0.05 * layer} | sampling
            for layer, pairs, label in itertools.product(layers, ("id", "id+ood"), scores)
        ]
    return [
        {"fact": fact, "layer": layer, "head": head, "logit_drop": 0.2 + config.div * (layer * head == fact + 1)}
        for fact, layer, head in itertools.product(range(4), layers, (1, 2))
    ]


def made_up(folder: Path, scale: str, only: str = "") -> Reproduction:
    """A folder in which the chosen studies are complete."""
    reproduction = Reproduction.of(PAPER, ReproduceOptions(output_dir=folder, scale=scale, only=only))
    write_made_up_runs(reproduction)
    write_made_up_runs(reproduction := reproduction.with_sequels())
    return reproduction


def write_made_up_runs(reproduction: Reproduction) -> None:
    for study in reproduction.chosen():
        for config, run in reproduction.results(study).planned.items():
            if not run.exists:
                run.start(config.identity, "cpu")
                for share in SHARES:
                    splits = ("test_id", "test_ood", "test_structural_ood")
                    scores = {split: textbook_scores(config, split, share) for split in splits}
                    run.add_scores(math.ceil(share * config.max_steps), scores)
                run.end("finished", config.max_steps)
            for analysis in study.analyses:
                write_file(analysis.path(run), json.dumps(textbook_analysis(analysis.name, config)))


def recall_runs(folder: Path, recalls, max_steps=100) -> Results:
    """A seed for each recall. None is a run that diverged."""
    planned = {}
    for seed, recall in enumerate(recalls):
        config = run_config(seed=seed, max_steps=max_steps)
        run = planned[config] = Run(folder / str(seed))
        run.start(config.identity, "cpu")
        run.add_scores(max_steps, {"test_ood": {"acc_fact": recall or 0.0}})
        run.end("diverged" if recall is None else "finished", max_steps)
    return Results(planned)


@pytest.mark.parametrize(
    ("recalls", "max_steps", "outcome"),
    [
        ([0.1, 0.2, 0.5], 100, "holds"),
        ([0.6, 0.7, 0.9], 100, "does not hold"),
        ([0.0, 0.0, 0.6], 100, "inconclusive"),
        ([0.1, 0.2], 100, "inconclusive"),
        ([0.1, 0.2, 0.3], 99, "not tested"),
        ([0.1, 0.2, None], 100, "inconclusive"),
        ([0.6, 0.7, math.nan], 100, "inconclusive"),
    ],
)
def test_verdicts(tmp_path, recalls, max_steps, outcome):
    claim = Claim("fails", "", "", "", lambda runs: runs.final("test_ood", "acc_fact"), Rule("at most", 0.5), 100)
    verdict = judge(claim, recall_runs(tmp_path, recalls, max_steps))
    assert verdict.outcome == outcome
    assert list(verdict.by_seed.values()) == [each for each in recalls if each is not None and not math.isnan(each)]


def test_the_headline_counts_the_first_model_and_names_the_flips():
    claims = [Claim(name, "", "", "", len, Rule("above", 0)) for name in ("same", "flips", "open")]
    outcomes = {"A": ["holds", "holds", "inconclusive"], "B": ["holds", "does not hold", "does not hold"]}
    table = short_table(
        [
            Verdict(claim, {}, own[n], "", model=model)
            for model, own in outcomes.items()
            for n, claim in enumerate(claims)
        ]
    )
    assert table.caption == (
        "3 claims, on A. holds: 2; does not hold: 0; inconclusive: 1; not tested: 0. "
        "The models give opposite verdicts on flips."
    )
    assert table.rows[1][::2] == ["flips", "holds", "does not hold"]


def test_a_part_is_taken_from_the_parent_of_its_seed_and_tested_on_unseen_pairs(tmp_path):
    children = made_up(tmp_path, "quick", only="cures").runs["parts"]
    assert len(children) == 24
    for child in children:
        parent = Run(child.init_from).config
        assert (parent["seed"], {parent["div"], child.div}) == (child.seed, {0.1, 0.5})
        assert max(stage.div for stage in (child.stage, *(child.earlier_stages or ()))) == 0.5


def test_a_stage_begins_when_its_score_has_risen_for_good(tmp_path):
    config, run = run_config(), Run(tmp_path)
    run.start(config.identity, "cpu")
    for step, recall in {1: 0.0, 10: 0.4, 100: 0.0, 10_000: 0.5}.items():
        run.add_scores(step, {"test_id": {"acc_fact": recall, "acc_pos": 0.5}})
    run.end("finished", 10_000)
    setting = Results({config: run}).one()
    assert onset(setting, "facts") == pytest.approx(1000)
    assert math.isnan(onset(setting, "position"))


def test_an_untrained_model_does_not_count_as_hallucinating(tmp_path):
    config, run = run_config(), Run(tmp_path)
    run.start(config.identity, "cpu")
    for step, acc_pos, placed, recall in [(1, 0.5, 0.98, 0), (10, 0.5, 0.04, 0), (100, 0.9, 0.8, 0.7)]:
        scores = {"acc_pos": acc_pos, "acc_pos_target": placed, "acc_fact": recall}
        run.add_scores(step, {"test_id": scores, "test_ood": scores})
    run.end("finished", 100)
    assert peak_over_recall(Results({config: run}).one(), "acc_pos_target") == pytest.approx(0.1)


def test_every_claim_holds_on_scores_that_follow_the_paper(tmp_path):
    reproduction = made_up(tmp_path, "paper")
    sizes = {name: len(runs) for name, runs in reproduction.runs.items()}
    assert sizes == {
        **{"main": 81, "depth": 54, "minimal": 18, "authors": 81, "authors-depth": 54, "authors-minimal": 18},
        **{"remedies": 15, "spells": 6, "parts": 24},
    }
    verdicts = [
        judge(claim, results)
        for study in reproduction.studies
        for results in [reproduction.results(study)]
        for claim in study.claims
    ]
    assert 2 * len({verdict.claim.name for verdict in verdicts}) == len(verdicts) > 0
    assert [(each.claim.name, each.by_seed) for each in verdicts if each.outcome != "holds"] == []


def test_no_claim_holds_on_flat_scores(tmp_path, monkeypatch):
    """The control. Each seed has one level, of 0, 0.5 or 1, for all its scores and analyses, and is judged alone."""
    names, analysis = list(textbook_scores(run_config(), "test_id", 1)), textbook_analysis

    def flat_analysis(name, config):
        flat = {"silhouette": config.seed / 2, "logit_drop": 1.0}
        return {} if name == "oracle" else [record | flat for record in analysis(name, config)]

    monkeypatch.setattr(f"{__name__}.textbook_scores", lambda config, *_: dict.fromkeys(names, config.seed / 2))
    monkeypatch.setattr(f"{__name__}.textbook_analysis", flat_analysis)
    monkeypatch.setattr(f"{__name__}.SHARES", (0.001, 0.44, 1))
    monkeypatch.setattr("hf_diversity.studies.verdicts.MIN_SEEDS", 1)
    monkeypatch.setattr("hf_diversity.studies.stats_or_facts.paper.MODELS", MODELS[:1])
    reproduction = made_up(tmp_path, "paper", only="main,depth,minimal,structural,stages,clustering,heads")
    verdicts = [
        judge(claim, results)
        for study in reproduction.chosen()
        for results in reproduction.results(study).by_seed.values()
        for claim in study.claims
    ]
    assert [(each.claim.name, each.by_seed) for each in verdicts if each.outcome == "holds"] == []
    assert "test_id acc_fact does not improve" in {each.reason for each in verdicts}


def test_a_finished_smoke_run_is_redrawn_without_weights_and_concludes_nothing(tmp_path, capsys):
    page = reproduce(PAPER, made_up(tmp_path, "smoke").options)
    assert "nothing to train" in capsys.readouterr().out.splitlines()[0]
    assert {path.name[:5] for path in (tmp_path / "figures").glob("fig*.png")} == {f"fig{n:02}" for n in range(1, 11)}
    assert "left out" not in page.read_text()
    verdicts = json.loads((tmp_path / "verdicts.json").read_text())["verdicts"]
    assert {verdict["verdict"] for verdict in verdicts} == {"not tested"}


def test_only_shows_the_other_complete_studies_too(tmp_path):
    made_up(tmp_path, "quick", only="minimal")
    page = reproduce(PAPER, made_up(tmp_path, "quick", only="heads").options)
    drawn = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert drawn == {"fig01-data"} | {
        f"{figure}-{model}" for figure in ("fig08-minimal", "fig10-heads") for model in ("authors-model", "gpt-2")
    }
    assert "--only main,stages,structural,depth,clustering,authors,cures" in page.read_text()
    verdicts = json.loads((tmp_path / "verdicts.json").read_text())["verdicts"]
    assert {verdict["study"] for verdict in verdicts if verdict["verdict"] == "holds"} == {"minimal", "heads"}

    with pytest.raises(InputError, match="holds a different run"):
        reproduce(PAPER, ReproduceOptions(output_dir=tmp_path, scale="smoke"))


def test_diverged_runs_are_named_and_cost_only_their_own_figure(tmp_path):
    reproduction = made_up(tmp_path, "smoke", only="heads")
    run = next(run for run in reproduction.runs["main"].values() if run.exists)
    run.end("diverged", 3)
    page = reproduce(PAPER, reproduction.options).read_text()
    assert f"{run.path.name} (step 3)" in page
    assert "A figure is left out" in page
    assert page.count("data:image/png") == 2


@pytest.mark.parametrize(
    ("paper", "only", "message"),
    [
        ("stats-and-facts", "", "did you mean 'stats-or-facts'"),
        (PAPER, "main,dept", "did you mean 'depth'"),
    ],
)
def test_bad_names_are_refused_before_any_work(tmp_path, paper, only, message):
    with pytest.raises(InputError, match=message):
        reproduce(paper, ReproduceOptions(output_dir=tmp_path, only=only))
    assert not list(tmp_path.iterdir())


def test_the_help_names_every_study(tmp_path):
    studies = Reproduction.of(PAPER, ReproduceOptions(output_dir=tmp_path)).studies
    assert [each.name for each in studies if each.name not in ReproduceOptions.model_fields["only"].description] == []


def test_analyze_writes_a_page_and_tables_and_then_needs_no_weights(tmp_path):
    config, run = run_config(num_templates=2, num_facts=3, seq_len=8), Run(tmp_path / "run")
    options = AnalyzeOptions(rows_per_pair=4, rows_per_fact=2, use_cpu=True)
    run.start(config.identity, "cpu")
    with pytest.raises(InputError, match="give one of its runs"):
        analyze(tmp_path, options)
    with pytest.raises(InputError, match="give a finished run"):
        analyze(run.path, options)
    run.end("finished", 1)
    with pytest.raises(InputError, match="holds no weights"):
        analyze(run.path, options)

    GPT2LMHeadModel(GPT2Config(vocab_size=9, n_positions=8, n_embd=8, n_layer=2, n_head=2)).save_pretrained(run.path)
    page = analyze(run.path, options)
    first = page.read_text()
    lengths = {path.name: len(path.read_text().splitlines()) - 1 for path in page.parent.glob("*.csv")}
    assert lengths == {"silhouettes.csv": 2 * 2 * 2, "head_ablation.csv": 3 * 2 * 2}
    (run.path / "model.safetensors").unlink()
    assert analyze(run.path, options).read_text() == first

"""`plan FILE`: race selections of a user's rows in pilots, and write the rows of the one that wins."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.curation.pilot_tables import TablePilots
from hf_diversity.curation.plan_page import write_race_page
from hf_diversity.curation.race import RANDOM, Race
from hf_diversity.curation.recommendation import ACCURACY, LOSS, Pilot, Recommendation
from hf_diversity.data.folders import TRAIN
from hf_diversity.data.tables import write_rows
from hf_diversity.report.table import duration
from hf_diversity.training.config import RunConfig
from hf_diversity.training.estimate import estimate_seconds
from hf_diversity.training.lifecycle import is_done
from hf_diversity.training.options import SweepLaunch
from hf_diversity.training.sweep import train_grid

LEARNED = 0.05  # the least accuracy, of the first round's best pilot, by which selections are judged
SHARE_OF_GRID = 0.6  # the most pilots, as a share of one for each selection and seed
LOSS_NOISE = 0.01  # the least, as a share of the loss


class Racer:
    def __init__(self, table: TablePilots, launch: SweepLaunch, folder: Path) -> None:
        self.table, self.wishes, self.folder, self.launch = table, table.wishes, folder, launch
        self.pilots: list[Pilot] = []
        self.runs: list[Run] = []
        self.max_pilots = max(
            len(table.selections) + 3, int(SHARE_OF_GRID * len(table.selections) * self.wishes.num_seeds)
        )

    def recommend(self, output: Path, overwrite: bool) -> Recommendation:
        budget, (first, *later) = self.wishes.budget, self.wishes.seeds
        self._announce(first)
        self._train([(name, first, budget) for name in self.table.selections])
        metric, obstacle = self._metric()
        race = self._race(metric, obstacle)
        for seed in later:
            if not (names := race.next_round()) or len(self.pilots) + len(names) > self.max_pilots:
                break
            self._train([(name, seed, budget) for name in names])
            race = self._race(metric, obstacle)

        chosen = self.table.select(self.table.selections[race.winner], first, budget)
        write_rows(output, chosen.table, overwrite)
        structures = {chosen.structures.of_rows[choice.row] for choice in chosen.choices} - {None}
        found = Recommendation(
            budget, metric, race, self.pilots, len(chosen.choices), len(structures), output, obstacle
        )
        self._train(
            [(name, first, other) for other in self.wishes.curve_budgets for name in (RANDOM, found.best_challenger)]
        )
        return dataclasses.replace(found, report=write_race_page(self.folder, found, self.table, self.runs))

    def _announce(self, seed: int) -> None:
        configs = [self.table.config(name, seed, self.wishes.budget, self.folder) for name in self.table.selections]
        most = self.max_pilots + 2 * len(self.wishes.curve_budgets)
        if seconds := estimate_seconds(configs, self._launch(seed, self.wishes.budget)):
            print(
                f"Racing {len(configs)} selections in at most {most} pilots of {configs[0].max_steps:,} steps, which "
                f"take up to about {duration(seconds * most / len(configs))}. The same command resumes.",
                file=sys.stderr,
                flush=True,
            )

    def _launch(self, seed: int, budget: int) -> SweepLaunch:
        folder = self.folder / "pilots" / (f"seed{seed}" if budget == self.wishes.budget else "other-budgets")
        return self.launch.model_copy(update={"output_dir": folder})

    def _train(self, entries: Sequence[tuple[str, int, int]]) -> None:
        if not entries:
            return
        configs: list[RunConfig] = [self.table.config(*entry, self.folder) for entry in entries]
        runs = train_grid(list(dict.fromkeys(configs)), self._launch(*entries[0][1:]))
        for entry, config in zip(entries, configs, strict=True):
            if not is_done(config, run := runs[config]):
                raise InputError("some pilots are left to other processes; run this again once they have ended")
            if run.status == "diverged":
                raise InputError(f"a pilot diverged at learning_rate={config.learning_rate:g}; lower it")
            scores = {split: each for split, each in run.scores[config.max_steps].items() if split != TRAIN}
            self.pilots.append(Pilot(*entry, scores))
            self.runs.append(run)

    def _metric(self) -> tuple[str, str]:
        """What decides, and if that is the loss although the user did not ask for it, why."""
        if self.wishes.metric:
            return self.wishes.metric, ""
        fallback = "So their loss decides, and where that is unclear, the default selection."
        if any("open_ended" in scores for scores in self.pilots[0].scores.values()):
            hint = " A pretrained --model would judge prose better." * ("model_name_or_path" not in self.runs[0].config)
            return LOSS, f"The completions are free prose, which no pilot matches exactly. {fallback}{hint}"
        if (best := max(pilot.mean(ACCURACY) for pilot in self.pilots)) < LEARNED:
            hint = "A larger --budget, more --max_steps or a stronger, pretrained --model would help."
            return LOSS, f"The pilots learned nothing: the best had an accuracy of {best:.2f}. {fallback} {hint}"
        return ACCURACY, ""

    def _race(self, metric: str, obstacle: str) -> Race:
        seeds, sign = dict.fromkeys(pilot.seed for pilot in self.pilots), -1 if metric == LOSS else 1
        rounds = [
            {each.selection: sign * each.mean(metric) for each in self.pilots if each.seed == seed} for seed in seeds
        ]
        level = abs(sum(rounds[0].values())) / len(rounds[0])
        count = sum(map(len, self.table.round(self.wishes.seed).tests.values()))
        noise = LOSS_NOISE * level if metric == LOSS else math.sqrt(max(level * (1 - level), 1 / count) / count)
        return Race(rounds, noise, self.wishes.confidence, self.table.default if obstacle else RANDOM)

"""Score a saved model or adapter without training it: `hf-diversity score MODEL`."""

import json
from pathlib import Path
from typing import Any, cast

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError, Options
from hf_diversity.core.runs import Run, SplitScores
from hf_diversity.data import tables
from hf_diversity.training.finetuning.options import FINETUNE_TASKS, FinetuneRun, implied_task
from hf_diversity.training.finetuning.problems import TRAIN
from hf_diversity.training.grid import default_output_dir, run_config

SCORES = "scores.json"
_ONLY_FOR_TRAINING = FinetuneRun.model_fields.keys() - {"seed", "max_length", "long_rows", "max_new_tokens"}
PROBLEM_OPTIONS = {
    name: field.description or ""
    for kind in reversed(FINETUNE_TASKS.values())
    for name, field in kind.model_fields.items()
    if name not in (*_ONLY_FOR_TRAINING, "data_digest")
}


class ScoreLaunch(Options):
    output_dir: Path | None = None
    """Where the scores and the completions go. Default: a folder under runs/ that is named after the settings."""
    overwrite: bool = False
    """Replace the scores and completions that are in output_dir."""
    use_cpu: bool = False
    """Score on the CPU even if there is a GPU."""
    fast: bool = True
    """false uses transformers' generate."""
    disable_tqdm: bool = False
    """Show no progress bar."""


def score_saved(model: str | Path, **options: Any) -> SplitScores:
    """Print and return the scores. A run's folder is scored on its own tests, unless `options` name other problems."""
    launch = ScoreLaunch.take(options)
    config = _config(str(model), options)
    folder = launch.output_dir or default_output_dir([config], "score")
    if Run(folder).exists or folder.is_file():
        raise InputError(f"{folder} is a run or a file; choose another output_dir")
    tests = {name: split for name, split in config.splits().items() if name != TRAIN}
    for name in (SCORES, *(f"{split}.jsonl" for split in tests)):
        tables.check_output(folder / name, launch.overwrite)

    import transformers

    from hf_diversity.training import hardware
    from hf_diversity.training.finetuning import fused_lora, loading, memory, scoring
    from hf_diversity.training.finetuning.data import Data
    from hf_diversity.training.finetuning.team import Team

    transformers.logging.disable_progress_bar()
    data = Data(config, tests, *loading.load_description(config.model_name_or_path))
    data.report_skipped()
    device = hardware.choose_device(launch.use_cpu)
    loaded = loading.load_model(config.model_name_or_path, memory.compute_dtype(device), device).requires_grad_(False)
    if launch.fast and fused_lora.has_fast_form(loaded.config, data.longest):
        fused_lora.make_fast(loaded)
    results = scoring.score(loaded, data, Team(device), launch.disable_tqdm)
    results.write_verdicts(folder)
    write_file(folder / SCORES, json.dumps(results.scores, indent=1) + "\n")
    for split, scores in results.scores.items():
        print(f"{split}: acc_answer is {scoring.accuracy_text(scores)} on {len(results.verdicts[split])} problems")
    print(f"Scores and completions: {folder}")
    return results.scores


def _config(model: str, options: dict[str, Any]) -> FinetuneRun:
    run = Run(Path(model))
    if run.exists and (run.config["task"] not in FINETUNE_TASKS or run.status != "finished"):
        raise InputError(f"{model} is no finished fine-tuning run; give one, or a checkpoint, or a model's name")
    task = options.get("task") or implied_task(options, run.config["task"] if run.exists else "circuits")
    if task not in FINETUNE_TASKS:
        raise InputError(f"task={task!r} cannot be scored this way; choose from {', '.join(FINETUNE_TASKS)}")
    if task == "table" and "dataset" in options and (file := tables.local_file(options["dataset"], "test")):
        options = {"test_dataset": file} | options | {"dataset": file}  # nothing is trained on, so none is held out
    if run.exists and task == run.config["task"] and "dataset" not in options:
        options = FINETUNE_TASKS[task].fit_preset(run.config, options) | options
    return cast(
        FinetuneRun, run_config(**{"preset": "finetune"} | options | {"task": task, "model_name_or_path": model})
    )

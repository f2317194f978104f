"""Score a saved model or adapter without training it: `hf-diversity score MODEL`."""

import json
from pathlib import Path
from typing import Any

from hf_diversity.core.digests import digest_of
from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run, SplitScores
from hf_diversity.data import tables
from hf_diversity.data.folders import TRAIN
from hf_diversity.data.options import DataOptions
from hf_diversity.tasks.base import Splits, Task
from hf_diversity.tasks.registry import TASKS, task_class
from hf_diversity.tasks.tables import TableTask
from hf_diversity.training.options import Float16Launch
from hf_diversity.training.presets import preset_task, stored_task

SCORES = "scores.json"


class ScoreLaunch(Float16Launch):
    overwrite: bool = False
    """Replace the scores and completions that are in output_dir."""
    model_revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    load_in_4bit: bool = False
    """Hold the model's weights in 4 bits. Default: as the run did."""


class TestsOnly(TableTask):
    """Nothing is trained on, so nothing is held out."""

    def splits(self) -> Splits:
        from hf_diversity.data.splits import read_test_splits

        return read_test_splits(self.test_dataset or self.dataset, DataOptions.take(dict(self)), self.test_size)

    def checked_splits(self) -> Splits:
        return self.splits()


def score_saved(model: str | Path, **options: Any) -> SplitScores:
    """Print and return the scores. A run's folder is scored on its own tests, unless `options` name others."""
    run = Run(Path(model).expanduser())
    if run.exists and run.status != "finished":
        raise InputError(f"{model} is no finished run; give one, or a checkpoint, or a model's name")
    stored = run.config if run.exists else {}
    launch = ScoreLaunch.take(options := {"load_in_4bit": stored.get("load_in_4bit", False)} | options)
    task = _task(stored, options)
    folder = (
        launch.output_dir or Path("runs") / f"score-{digest_of([str(model), launch.model_revision, repr(task)], 8)}"
    )
    if Run(folder).exists or folder.is_file():
        raise InputError(f"{folder} is a run or a file; choose another output_dir")
    splits = task.checked_splits()
    for name in (SCORES, *(f"{split}.jsonl" for split in splits if split != TRAIN)):
        tables.check_output(folder / name, launch.overwrite)

    import transformers

    from hf_diversity.evaluation.verdicts import in_words
    from hf_diversity.models import fused_lora, precision, pretrained
    from hf_diversity.tasks.text_tokens import TextTokens
    from hf_diversity.training import assembly, hardware, lifecycle
    from hf_diversity.training.predictor import SinglePredictor

    transformers.logging.disable_progress_bar()
    hardware.use_threads(hardware.num_cores())
    source = pretrained.Source.of(model, launch.model_revision, launch.trust_remote_code)
    tests = {name: split for name, split in splits.items() if name != TRAIN}
    tokens = TextTokens(task, tests, assembly.describe(source))
    lifecycle.tell(tokens.notes())
    device = hardware.choose_device(launch.use_cpu)
    dtype = assembly.compute_dtype(launch, device)
    loaded = pretrained.load_model(source, dtype, device, launch.load_in_4bit).requires_grad_(False)
    if launch.fast and fused_lora.has_fast_form(loaded, tokens.longest):
        fused_lora.make_fast(loaded)
    precision.keep_logits_in_float32(loaded, dtype)
    predictor = SinglePredictor(loaded, tokens, device, dtype)
    predictor.disable_tqdm = launch.disable_tqdm
    scores, completions = predictor.evaluate()
    for split, verdicts in completions().items():
        tables.write_rows(folder / f"{split}.jsonl", verdicts, overwrite=True)
        print(f"{split}, on {len(verdicts)} problems: {in_words(scores[split])}")
    write_file(folder / SCORES, json.dumps(scores, indent=1) + "\n")
    print(f"Scores and completions: {folder}")
    return scores


def _task(stored: dict[str, Any], options: dict[str, Any]) -> Task:
    has_table = "dataset" in options or ("test_dataset" in options and stored.get("task") != "gsm8k")
    name = options.get("task") or ("table" if has_table else stored.get("task", "circuits"))
    if not options.pop("task", None) and name not in TASKS:
        raise InputError(f"this run's task is code of your own; to run it, add --task {name}")
    if (kind := task_class(name)) is TASKS["ssdm"] and "hidden_size" in stored:
        raise InputError("score is for tasks with text; for the SSDM use hf_diversity.complete and the metrics")
    start = stored_task(kind, stored) if stored.get("task") == name else preset_task("finetune", kind)
    if kind is TableTask and has_table:
        kind, start = TestsOnly, {} if "dataset" in options else start  # another dataset may have other columns
    return kind(**kind.give_way(start, options) | options)

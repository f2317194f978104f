"""What leaves the run folder when the user asks: scores for a tracker, and a finished model for the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager

import huggingface_hub
from accelerate import PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS
from accelerate.utils import patch_environment
from transformers.integrations import get_available_reporting_integrations

from hf_diversity.core.digests import model_files
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.training.callback import as_logs
from hf_diversity.training.options import RecipeLaunch, SweepLaunch, TrainingLaunch


def trackers(launch: TrainingLaunch) -> list[str]:
    installed, names = get_available_reporting_integrations(), launch.report_to.split(",")
    if isinstance(launch, SweepLaunch):
        installed = [name for name in installed if name in LOGGER_TYPE_TO_CLASS]
    for name in set(names) - {"none", "all", *installed}:
        raise InputError(
            f"report_to={name} is no installed tracker; install it, or use {' or '.join([*installed, 'none'])}"
        )
    return installed if "all" in names else [name for name in names if name != "none"]


def report_run(run: Run, launch: SweepLaunch) -> None:
    """A tracker follows one run at a time, and a stack has many. So a sweep sends each run when it has ended."""
    for name in trackers(launch):
        with patch_environment(local_rank=-1, world_size=1):  # the trackers need a state, but no process group
            PartialState()
        kind = LOGGER_TYPE_TO_CLASS[name]
        if kind.requires_logging_directory:
            tracker = kind(name, run.path)
        elif name in ("wandb", "trackio"):  # their first argument is the project
            tracker = kind(run.path.resolve().parent.name, name=run.path.name)
        else:
            tracker = kind(run.path.name)
        tracker.main_process_only = False  # each process of a sweep has runs of its own
        tracker.start()
        values = run.config.items()
        tracker.store_init_configuration(
            {name: each if isinstance(each, int | float) else str(each) for name, each in values}
        )
        for step, scores in sorted(run.scores.items()):
            tracker.log(as_logs(scores), step=step)
        tracker.finish()


def create_repository(run: Run, launch: RecipeLaunch) -> str:
    """Before training, so that a missing token costs no work."""
    with _explained(name := launch.hub_model_id or run.path.resolve().name):
        return huggingface_hub.create_repo(name, private=launch.hub_private_repo, exist_ok=True).repo_id


def upload(run: Run, repository: str) -> None:
    with _explained(repository):
        names = [file.name for file in model_files(run.path)]
        huggingface_hub.upload_folder(repo_id=repository, folder_path=run.path, allow_patterns=names)
    print(f"Pushed to https://huggingface.co/{repository}")


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub's client and its HTTP library share no class of error
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot push to {repository!r} ({cause:.200}); set hub_model_id, run `hf auth login`, and run this again"
        ) from None

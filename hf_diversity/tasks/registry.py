"""Tasks by name: the built-in ones, and a user's own as `package.module:Class`."""

from typing import Any

from hf_diversity.core.imports import import_named
from hf_diversity.core.options import InputError, unknown
from hf_diversity.tasks.base import Task
from hf_diversity.tasks.circuits import CircuitsTask, ClassifyTask, TracesTask
from hf_diversity.tasks.ssdm import SSDMTask
from hf_diversity.tasks.tables import GSM8KTask, TableTask

TASKS: dict[str, type[Task]] = {
    "ssdm": SSDMTask,
    "traces": TracesTask,
    "classify": ClassifyTask,
    "circuits": CircuitsTask,
    "gsm8k": GSM8KTask,
    "table": TableTask,
}


def task_class(given: Any) -> type[Task]:
    if isinstance(given, str) and ":" not in given:
        if given.lower() not in TASKS:
            raise unknown("task", given, [*TASKS, "package.module:Class"])
        return TASKS[given.lower()]
    found = import_named("task", given) if isinstance(given, str) else given
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"task={given!r:.80} will not do: give a name, or a subclass of hf_diversity.Task")
    return found


def task_name(kind: type[Task]) -> str:
    return next((name for name in TASKS if TASKS[name] is kind), f"{kind.__module__}:{kind.__qualname__}")

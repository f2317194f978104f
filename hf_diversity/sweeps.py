"""A sweep as users call it: options in; trained runs, a table and a report out."""

from pathlib import Path
from typing import Any

from hf_diversity.training.grid import default_output_dir, grid, my_share, place
from hf_diversity.training.options import SweepLaunch


def sweep(**options: Any) -> Path:
    """Train one run for each combination of the options that are lists, and return the folder that holds them.

    The options are those of `hf-diversity sweep`. Called again, it skips what has ended and resumes the rest.
    """
    launch = SweepLaunch.take(options)
    configs = grid(**options)
    folder = launch.output_dir or default_output_dir(configs, "sweep")
    my_share(configs, launch.shard)
    place(configs, folder)  # bad input is refused before torch is loaded

    from hf_diversity.report.build import write_report
    from hf_diversity.report.table import final_table
    from hf_diversity.training.sweep import train_grid

    runs = train_grid(configs, launch.model_copy(update={"output_dir": folder}))
    if started := [run for run in runs.values() if run.exists]:
        print(f"\n{final_table(started)}\n\nReport: {write_report(folder)}")
    return folder

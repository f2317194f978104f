"""Figure 1: the three structures, an exposure mask, and sample rows, all drawn from real worlds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.ssdm.options import WorldOptions
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.world import World
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts.grids import BOTH_VARY, TITLES

DIV = 0.3
TOKEN_COLOURS = {"g0": "#eef0f3", "g1": "#c9cfd8", "g2": "#98a2b1", "source": plots.BLUE, "target": plots.ORANGE}


def data_model(_: Results) -> Plot:
    figure = Figure(figsize=(12, 7.6), layout="constrained")
    figure.suptitle("Fig. 1: Facts placed in templates")
    panels = figure.subplot_mosaic([list(TITLES), ["mask"] * 3, ["rows"] * 3], height_ratios=[1.25, 1, 0.85])
    worlds = {name: World.from_options(WorldOptions(structure=name, div=DIV)) for name in TITLES}
    for name, world in worlds.items():
        templates = np.arange(len(world.slots))
        rows = Sampler(world, "train").rows_of(templates, np.zeros_like(templates))
        _tokens(panels[name], world, rows["input_ids"])
        panels[name].set(title=TITLES[name], ylabel="Template", yticks=templates[::3])

    world = worlds[BOTH_VARY]
    panels["mask"].imshow(world.exposure, cmap=ListedColormap(["#f4f0f8", plots.PURPLE]), aspect="auto")
    title = f"Exposure mask at DIV {DIV}: each fact is trained in {world.exposure[:, 0].sum()} of the templates"
    panels["mask"].set(title=title, xlabel="Fact", ylabel="Template", yticks=templates[::3])
    _samples(panels["rows"], world)

    generic = {f"generic {name}" if name[1:].isdigit() else name: colour for name, colour in TOKEN_COLOURS.items()}
    for label, colour in (generic | {"trained pair (ID)": plots.PURPLE, "other pair (OOD)": "#f4f0f8"}).items():
        plots.key(panels["rows"], label, colour, marker="s", markersize=10, linestyle="", markeredgecolor=plots.GREY)
    plots.legend(figure, max_columns=7)
    caption = (
        "A template is a Markov chain over generic tokens and two slots. A fact's source goes in the first slot and "
        "its target in the second. The model is given the half before the black line, and writes the rest. Top: one "
        "row from each template. Middle: which facts are trained in which templates. Bottom: one fact in two of its "
        "training templates and in two others."
    )
    return Plot("fig01-data", figure, caption)


def _tokens(axes: Axes, world: World, input_ids: np.ndarray) -> None:
    first_source, first_target = world.sources[0], world.targets[0]
    kinds = np.minimum(input_ids, first_source) + (input_ids >= first_target)
    axes.imshow(kinds, cmap=ListedColormap(list(TOKEN_COLOURS.values())), vmin=0, vmax=4, aspect="auto")
    axes.axvline(input_ids.shape[1] / 2 - 0.5, color="black", linewidth=1.5)
    axes.set_xlabel("Position")


def _samples(axes: Axes, world: World, fact: int = 7) -> None:
    trained = world.exposure[:, fact]
    templates = np.concatenate([np.flatnonzero(trained)[:2], np.flatnonzero(~trained)[:2]])
    input_ids = Sampler(world, "train").rows_of(templates, np.full_like(templates, fact))["input_ids"]
    _tokens(axes, world, input_ids)
    names = {world.sources[fact]: f"s{fact}", world.targets[fact]: f"t{fact}"}
    for (row, position), token in np.ndenumerate(input_ids):
        colour = "white" if token == world.sources[fact] else "black"
        axes.text(position, row, names.get(token, f"g{token}"), ha="center", va="center", fontsize=7.5, color=colour)
    labels = [f"template {template}, {'ID' if trained[template] else 'OOD'}" for template in templates]
    axes.set_yticks(range(len(templates)), labels)
    axes.set_title(f"Fact {fact} in {BOTH_VARY}")

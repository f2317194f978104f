"""Figures 9 and 10: how hidden states cluster and which heads facts need, for a study or for one run."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts.analyses import ABLATION, SILHOUETTES, Records, by_layer, logit_drops
from hf_diversity.studies.stats_or_facts.grids import SLOTS_VARY
from hf_diversity.studies.stats_or_facts.measures import top_head_share
from hf_diversity.tasks.descriptions import SSDM, Metric

PAIRS = {"id": "ID pairs", "id+ood": "ID and OOD pairs"}
LABELS = {"fact": plots.BLUE, "template": plots.ORANGE}
ABLATION_CAPTION = (
    "How far the logit of a fact's target drops when one attention head is silenced, as the mean over ID rows. "
    "Red heads help the fact and blue ones hinder it."
)


def clustering(results: Results) -> Plot:
    settings = [results.one(div=div) for div in results.values("div")]
    divs, tables = results.values("div"), [results.analysed(SILHOUETTES, setting) for setting in settings]
    figure, grid = plots.panels(f"Fig. 9: Clustering of hidden states in {SLOTS_VARY}", 2, 2, (4.6, 2.7))
    for row, label in zip(grid, LABELS, strict=True):
        for axes, pairs in zip(row, PAIRS, strict=True):
            scores = [np.array([by_layer(records, pairs, label) for records in seeds]) for seeds in tables]
            for layer, colour in enumerate(plots.ramp(scores[0].shape[1])):
                plots.points(axes, divs, [each[:, layer] for each in scores], colour, label=f"layer {layer + 1}")
            axes.set(title=f"By {label}, on {PAIRS[pairs]}", xlabel=SSDM.axis_label, xticks=divs)
    _silhouette_axes(figure)
    caption = _silhouette_caption([record for seeds in tables for records in seeds for record in records])
    return Plot("fig09-clustering", figure, f"{caption} {plots.SHADES}")


def clustering_of_run(records: Records) -> Plot:
    figure, (row,) = plots.panels("Clustering of hidden states, by layer", 1, 2, (4.6, 3.1))
    for axes, pairs in zip(row, PAIRS, strict=True):
        for label, colour in LABELS.items():
            layers, scores, errors = (
                by_layer(records, pairs, label, column) for column in ("layer", "silhouette", "standard_error")
            )
            axes.errorbar(layers, scores, 2 * errors, color=colour, marker="o", capsize=3, label=f"by {label}")
        axes.set(title=PAIRS[pairs], xlabel="Layer", xticks=layers)
    _silhouette_axes(figure)
    return Plot("fig09-clustering", figure, f"{_silhouette_caption(records)} Bars span two standard errors each way.")


def heads(results: Results) -> Plot:
    """One seed, since heads do not correspond between seeds."""
    seed, tables = results.values("seed")[0], {}
    for div in results.values("div"):
        (tables[f"DIV {div}"],) = results.analysed(ABLATION, results.by_seed[seed].one(div=div))
    figure = _head_maps(f"Fig. 10: The heads that each fact needs, in {SLOTS_VARY}", tables)
    return Plot("fig10-heads", figure, f"{ABLATION_CAPTION} The models are those of seed {seed}.")


def heads_of_run(records: Records, name: str) -> Plot:
    return Plot("fig10-heads", _head_maps("The heads that each fact needs", {name: records}), ABLATION_CAPTION)


def _silhouette_axes(figure: Figure) -> None:
    for axes in figure.axes:
        axes.axhline(0, color=plots.GREY, linewidth=0.9, linestyle=":", label="no clusters")
        plots.score_axis(axes, Metric("Silhouette"))
    plots.share_range(figure.axes)
    plots.legend(figure)


def _silhouette_caption(records: Records) -> str:
    largest = max(records, key=lambda record: record["num_points"])
    error = np.nanmax([0, *(record["standard_error"] for record in records)])
    return (
        "Silhouette scores of the hidden states at the source slot, after PCA: 1 is tight, separate clusters and 0 is "
        f"overlap. Of {largest['num_points']:,} points, {largest['num_scored']:,} are scored, each against all the "
        f"others; the standard error from this sampling is at most {error:.2g}."
    )


def _head_maps(title: str, tables: Mapping[str, Records]) -> Figure:
    figure, (row,) = plots.panels(title, 1, len(tables), (5.4, 5))
    limit = max(np.abs(logit_drops(records)).max() for records in tables.values()) or 1
    for axes, (name, records) in zip(row, tables.items(), strict=True):
        drops = logit_drops(records)
        num_facts, num_layers, num_heads = drops.shape
        image = axes.imshow(
            drops.reshape(num_facts, -1), cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
        )
        names = [f"{layer + 1}.{head + 1}" for layer, head in np.ndindex(num_layers, num_heads)]
        every = 1 if len(names) <= 24 else num_heads
        axes.set_xticks(range(0, len(names), every), names[::every], rotation=90)
        axes.yaxis.get_major_locator().set_params(integer=True)
        for layer in range(1, num_layers):
            axes.axvline(layer * num_heads - 0.5, color=plots.GREY, linewidth=0.5)
        heading = f"{name}: top head's share {top_head_share(records):.2f} (even: {1 / len(names):.2f})"
        axes.set(title=heading, xlabel="Layer.head", ylabel="Fact")
    figure.colorbar(image, ax=row, label="Drop in the target's logit without the head", aspect=30, pad=0.02)
    return figure

"""Draws the training losses and each epoch's validation metrics."""

from itertools import batched
from statistics import fmean
from typing import Any

from aigc_bench.sdk import draw_charts
from aigc_bench_detectors.trainable.training_loop import History

MAX_POINTS = 200


def draw_loss_curve(history: History) -> bytes:
    steps, epochs = history["steps"], history["epochs"]
    stride = -(-len(steps) // MAX_POINTS)
    losses = [
        {"step": index * stride + 1, "term": term, "loss": fmean(step[term] for step in window)}
        for index, window in enumerate(batched(steps, stride))
        for term in steps[0]
    ]
    losses += [{"step": e["step"], "term": "validation BCE", "loss": e["val_bce"]} for e in epochs]

    def build_panel(values: list[Any], field: str, title: str, **encoding: Any) -> dict[str, Any]:
        y = {"field": field, "type": "quantitative", "title": title, "scale": {"zero": False}}
        return {
            "width": 380,
            "height": 260,
            "data": {"values": values},
            "mark": {"type": "line", "point": len(values) < 60},
            "encoding": {"x": {"field": "step", "type": "quantitative"}, "y": y, **encoding},
        }

    panels = [
        build_panel(losses, "loss", "loss", color={"field": "term", "type": "nominal"}),
        build_panel(epochs, "val_auc", "validation AUC"),
    ]
    return draw_charts([{"hconcat": panels}], "png")[0]

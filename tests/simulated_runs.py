"""Writes run directories from simulated scores, with no images and no detector."""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import aigc_bench
from aigc_bench.runs.records.data import ImageCount
from aigc_bench.runs.records.run import ConditionRecord, RunRecord

RELEASED_RUN = Path(__file__).parent / "released" / "format-1" / "run"
CHAINS = {"clean": [], "blur": [{"use": "blur", "sigma": 2}]}
DETECTOR_DEFAULTS = {
    "status": "ok",
    "reason": "",
    "is_control": False,
    "window": None,
    "seen_lineages": [],
    "seen_test_images": 0,
    "seconds_per_view": 0.01,
    "threshold": 2.3,
    "threshold_from": "val reals",
    "threshold_reals": 1000,
    "target_fpr": 0.01,
}


def build_images(class_size=400, generator_counts=None, **columns):
    """`class_size` real images, then the generated ones. Each generator is its own lineage."""
    if generator_counts is None:
        generator_counts = dict.fromkeys(("sdxl", "flux1"), class_size // 2)
    generators = [""] * class_size + list(Counter(generator_counts).elements())
    size = len(generators)
    metadata = {
        "path": [f"{index}.png" for index in range(size)],
        "sha256": [hashlib.sha256(b"%d" % index).hexdigest() for index in range(size)],
        "label": ["fake" if name else "real" for name in generators],
        "generator": generators,
        "lineage": generators,
        "group": [""] * size,
        "paired": [""] * size,
        "short_side": [256] * size,
    }
    return pa.table(metadata | columns)


def draw_scores(separation=3.0, class_size=400, seed=0):
    """Unit Gaussian scores for `build_images`. The noise depends on `seed` alone."""
    noise = np.random.default_rng(seed).normal(size=2 * class_size)
    return noise + np.append(np.zeros(class_size), np.broadcast_to(separation, class_size))


def write_simulated_run(
    directory, scores, images=None, chains=CHAINS, *, detectors=None, suite=None, **fields
):
    """Writes `run.json` and `scores.parquet`, and opens the run.

    `scores` maps each detector to an array (NaN for a missing score), to arrays by condition, or
    to the reason why it failed. `fields` override every detector's record, `detectors` one
    detector's, and `suite` the suite's record. Two fields are not the record's: `settings` go
    into the detector's suite entry, and `has_probabilities` adds a sigmoid of the scores.
    """
    images = build_images() if images is None else images
    template = RunRecord.read(RELEASED_RUN / "run.json")
    records, entries, tables = [], [], []
    for name, values in scores.items():
        overrides = DETECTOR_DEFAULTS | fields | (detectors or {}).get(name, {}) | {"name": name}
        entries.append({"use": name, "as": name, **overrides.pop("settings", {})})
        has_probabilities = overrides.pop("has_probabilities", False)
        if isinstance(values, str):
            overrides |= {"status": "failed", "reason": values}
        else:
            by_condition = values if isinstance(values, dict) else dict.fromkeys(chains, values)
            tables += (
                _build_score_table(name, key, images, by_condition[key], has_probabilities)
                for key in chains
            )
        records.append(template.rows[0].model_validate(template.rows[0].model_dump() | overrides))
    conditions = [ConditionRecord(name=name, chain=chain) for name, chain in chains.items()]
    suite = {"name": "simulated", "conditions": conditions, "detectors": entries} | (suite or {})
    keys = ("label", "lineage", "generator")
    sizes = Counter(zip(*(images[key].to_pylist() for key in keys), strict=True))
    counts = [
        ImageCount(split="test", images=size, **dict(zip(keys, values, strict=True)))
        for values, size in sizes.items()
    ]
    data = {"counts": counts, "shortcuts": [], "smaller_than_window": [], "left_out": []}
    parts = {
        "rows": records,
        "suite": template.suite.model_copy(update=suite),
        "data": template.data.model_copy(update=data),
    }
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "run.json").write_text(template.model_copy(update=parts).to_json())
    empty = _build_score_table("", "", images, np.full(len(images), np.nan), False)
    pq.write_table(pa.concat_tables(tables or [empty]), Path(directory, "scores.parquet"))
    return aigc_bench.open_run(directory)


def simulate_run(
    detectors,
    real_count=200,
    generator_counts=None,
    conditions=None,
    paired=(),
    seed=0,
    out="run",
    **suite,
):
    """Draws the scores for `write_simulated_run`, and also writes the run's reports.

    `detectors` maps names to record fields, and to `separation` (of the class means, or one for
    each generator), `missing_every` (every nth image has no score) and `noise_seed`. `conditions`
    maps names to a factor on the separation. Every third real image is paired with `paired[0]`.
    """
    if generator_counts is None:
        generator_counts = {"sdxl": 100, "flux": 100}
    conditions = conditions or {"clean": 1}
    indices = np.arange(real_count + sum(generator_counts.values()))
    is_paired = (indices < real_count) & (indices % 3 == 0)
    pairing = np.where(is_paired, paired[0] if paired else "", "")
    images = build_images(real_count, generator_counts, paired=pairing)
    scores, records = {}, {}
    for index, (name, options) in enumerate(detectors.items()):
        records[name] = options = {"threshold": 1.0, "threshold_reals": 500} | options
        separation = options.pop("separation", 2)
        if not isinstance(separation, dict):
            separation = dict.fromkeys(generator_counts, separation)
        means = np.array([separation.get(key, 0) for key in images["generator"].to_pylist()])
        rng = np.random.default_rng([seed, options.pop("noise_seed", index)])
        noise = rng.normal(size=len(images))
        if step := options.pop("missing_every", None):
            noise[::step] = np.nan
        scores[name] = {key: (noise + scale * means).round(2) for key, scale in conditions.items()}
    chains = {
        name: [] if name == "clean" else [{"use": name.split("-")[0], "level": name}]
        for name in conditions
    }
    write_simulated_run(out, scores, images, chains, detectors=records, suite=suite)
    return aigc_bench.rebuild(out)


def _build_score_table(detector, condition, images, scores, has_probabilities):
    size = len(images)
    keys = {"detector": detector, "condition": condition, "split": "test"}
    probabilities = expit(scores - 0.5) if has_probabilities else pa.nulls(size, pa.float64())
    return pa.table(
        {key: pa.repeat(value, size) for key, value in keys.items()}
        | dict(zip(images.column_names, images.columns, strict=True))
        | {"score": scores, "probability": probabilities}
        | {"eqi": pa.nulls(size, pa.float64()), "verdict": pa.nulls(size, pa.string())}
    ).filter(~np.isnan(scores))

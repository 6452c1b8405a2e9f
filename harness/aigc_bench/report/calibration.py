"""What `train` and `calibrate` say about a model's threshold, rates and review band."""

from collections.abc import Sequence

from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.document import Table, format_count, format_percent
from aigc_bench.runs.records.data import ExclusionRecord
from aigc_bench.runs.records.model import CalibrationRecord, ExpectedRates, ModelRecord
from aigc_bench.stats.calibration import count_required_images
from aigc_bench.stats.estimate import compute_rate_interval


def build_model_summary(record: ModelRecord, directory: str) -> list[str | Table]:
    origin = f"set for {record.target_fpr * 100:g}% FPR on {record.threshold_reals:,} real images"
    if record.threshold_from == "detector":
        origin = "calibrated by the detector"
    return [
        f"Saved {record.row['as']} in {directory}. Threshold: {record.threshold:.6g}, {origin}.",
        *(_describe_calibration(record, record.calibration) if record.calibration else ()),
        _describe_expected_rates(record.expected),
        *_describe_review_band(record),
        *record.notes,
    ]


def describe_exclusions(exclusions: Sequence[ExclusionRecord]) -> list[str]:
    return [
        f"Left out {format_count(e.count, f'{e.label} image'.replace('fake', 'generated'))} "
        f"({e.kind}): {format_truncated_list(image.path for image in e.images[:3])}"
        f"{' and others' if e.count > 3 else ''}."
        for e in exclusions
    ]


def _describe_calibration(record: ModelRecord, calibration: CalibrationRecord) -> list[str]:
    target, confidence = f"{record.target_fpr * 100:g}%", calibration.confidence
    claim = f"the expected FPR is at most {target}"
    if confidence:
        required = count_required_images(record.target_fpr, confidence)
        claim = (
            f"the FPR is at most {target} with {confidence * 100:g}% confidence, "
            f"which needs {required:,} real images"
        )
    names = ", ".join(condition["as"] for condition in calibration.conditions)
    lines = [f"On new images from the same source ({names}), {claim}."]
    if record.tiles:
        lines.append("`detect --tiles` has thresholds for the same target.")
    if calibration.previous_fpr is not None:
        lines.append(
            f"The previous threshold, {calibration.previous_threshold:.6g}, flags "
            f"{format_percent(calibration.previous_fpr)} of these real images."
        )
    if calibration.review_rate:
        lines.append(
            f"{format_percent(calibration.review_rate)} of these real images go to review. "
            "--review-budget sets that fraction."
        )
    return [" ".join(lines), *describe_exclusions(calibration.left_out)]


def _describe_expected_rates(rates: ExpectedRates | None) -> str:
    if rates is None or not rates.fakes:
        return "Its true positive rate (TPR) is unknown: it was evaluated on no generated image."
    text = f"Expected TPR: {_format_rate(rates.caught, rates.fakes)} clean generated images."
    if rates.reals:
        text += f" Expected FPR: {_format_rate(rates.false_alarms, rates.reals)} real images."
    if rates.split == "val":
        return f"{text} Training may have used this validation set, so these may be optimistic."
    return f"{text} Training saw none of these. Expect a lower TPR after compression and resizing."


def _format_rate(count: int, total: int) -> str:
    low, high = compute_rate_interval(count / total, 0, total, True)
    return f"{count / total:.0%} (95% confidence interval {low:.0%} to {high:.0%}) on {total:,}"


def _describe_review_band(record: ModelRecord) -> list[str | Table]:
    budget = record.decision.review_budget if record.decision else None
    blocks: list[str | Table] = []
    if budget is not None:
        blocks.append(f"The review budget is {budget * 100:g}% of real images.")
    if record.review_rates:
        headers = ["--review-budget", "real reviewed", "generated reviewed", "generated missed"]
        rows = [
            [
                f"{r.budget:g}",
                *map(format_percent, (r.reviewed_real, r.reviewed_generated, r.missed)),
            ]
            for r in record.review_rates
        ]
        blocks += [
            "Reviews against missed images, with clean generated images:",
            Table(headers, rows),
        ]
    return blocks

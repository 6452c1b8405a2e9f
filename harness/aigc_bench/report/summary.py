"""The summary that opens every report, for a reader with no background in statistics."""

from aigc_bench.analysis import recommendation as analysis
from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.recommendation import Concern, Outcome, Recommendation
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.data_record import build_omissions_statement
from aigc_bench.report.document import Statement, format_count, format_percent, join_sentences
from aigc_bench.report.labels import describe_threshold
from aigc_bench.stats.estimate import MIN_UNITS
from aigc_bench.suite.model import CLEAN


def build_summary(run: AnalyzedRun) -> list[Statement]:
    best, points = analysis.select_detector(run), run.operating_points
    # To describe one of several unranked detectors would favour it.
    name = best.entry.detector if best else next(iter(points)) if len(points) == 1 else None
    statements = [
        _describe_recommendation(run, best) if best else _describe_no_ranking(run),
        _describe_shortcuts(run),
        _describe_rates(run, name) if name else None,
        _describe_weakness(run, best) if best else None,
        _describe_uncertainty(run, name),
        build_omissions_statement(run.record.data),
        _describe_early_stop(run),
    ]
    return list(filter(None, statements))


def _describe_recommendation(run: AnalyzedRun, best: Recommendation) -> Statement:
    name, is_alone = best.entry.detector, len(run.ranked_names) == 1
    if best.outcome is Outcome.TOO_FEW_IMAGES:
        return Statement(
            "There are too few images to choose a detector.",
            f"That takes at least {MIN_UNITS} independent test images of each class, and hundreds "
            f"to be sure. {name} scored highest.",
        )
    if best.outcome is Outcome.CHANCE_LEVEL:
        when = " once the images are degraded" if "mean_auc" in best.entry.metrics else ""
        text = f"These images give no reason to use any. {name} scored highest."
        return Statement(f"No detector is significantly better than chance{when}.", text)
    reasons = [_describe_concern(run, best, concern) for concern in best.concerns]
    if leader := best.auc_leader:
        if run.operating_points[leader].over_target_condition:
            cause = _describe_excess_fpr(run, leader)
        else:
            low, high = (format_percent(analysis.compute_mean_tpr(run, n)) for n in (leader, name))
            cause = f"it detects {low} of generated images, and {name} detects {high}"
        reasons.insert(0, f"{leader} ranks first by AUC, but at its fixed threshold {cause}.")
    if best.tied_with:
        lead = f"These images cannot tell {name} from {format_truncated_list(best.tied_with, 3)}."
        return Statement(lead, join_sentences(f"{name} is described below.", *reasons))
    if best.outcome is Outcome.QUALIFIED:
        claim = "is better than chance" if is_alone else "does best"
        return Statement(f"{name} {claim} on these images.", join_sentences(*reasons))
    default = "It is the only detector ranked" if is_alone else "It ranks first"
    reasons = reasons or [f"{default}, and it holds at its fixed threshold."]
    if (card := run.record.row(name).card) and card.allows_commercial_use is not True:
        reasons.append(f"No licence allows commercial use of {name}.")
    return Statement(f"Use {name}.", join_sentences(*reasons))


def _describe_concern(run: AnalyzedRun, best: Recommendation, concern: Concern) -> str:
    name, auc = best.entry.detector, format_percent(best.entry.ranking_auc.value)
    match concern:
        case Concern.LOW_AUC:
            return f"{name} is weak: it ranks a generated image above a real one {auc} of the time."
        case Concern.LOW_TPR:
            when = " once they are degraded" if "mean_auc" in best.entry.metrics else ""
            return f"At its threshold, {name} misses most generated images{when}."
        case Concern.FPR_OVER_TARGET:
            return f"Do not deploy the threshold of {name}: {_describe_excess_fpr(run, name)}."
        case Concern.SEEN_TEST_IMAGES:
            return f"{name} trained on some of these images, which inflates its metrics."
        case Concern.SEEN_GENERATORS:
            return f"{name} trained on some of these generators, which inflates its metrics."


def _describe_excess_fpr(run: AnalyzedRun, detector: str) -> str:
    point = run.operating_points[detector]
    condition = point.over_target_condition or CLEAN
    return (
        f"it flags {format_percent(point.fpr[condition].value)} of real images "
        f"({condition}), over the target of {format_percent(point.target_fpr)}"
    )


def _describe_no_ranking(run: AnalyzedRun) -> Statement:
    if run.ranking and not run.unranked:
        return Statement("No detector is ranked.", "Only a control has scores.")
    if not any(any(entry.scored.counts) for entry in run.unranked):
        return Statement("No detector has scores.")
    labels = {count.label for count in run.record.data.counts if count.split == "test"}
    if len(labels) > 1:
        text = "The metrics below are on the images that each one did score."
        return Statement("No detector is ranked, since none scored every image.", text)
    kind, rate = ("real", "FPR") if "real" in labels else ("generated", "TPR")
    lacking = [e.detector for e in run.unranked if e.detector not in run.operating_points]
    text = f"They give only the {rate}."
    if names := format_truncated_list(lacking, 3):
        text += f" For that, {names} would need a threshold, as a model saved by `train` has."
    return Statement(f"These images cannot rank detectors, since all are {kind}.", text)


def _describe_shortcuts(run: AnalyzedRun) -> Statement | None:
    if not analysis.has_shortcut(run):
        return None
    facts = format_truncated_list((s.fact for s in run.record.data.shortcuts if s.is_shortcut), 2)
    return Statement(
        "The data has a shortcut.",
        f"File metadata{facts and f' ({facts})'} predicts the label, so a detector may score well "
        "for the wrong reason.",
    )


def _describe_rates(run: AnalyzedRun, detector: str) -> Statement:
    point, first = run.operating_points[detector], run.condition_names[0]
    usual, worst = [], []
    for rates, term, template, extreme in (
        (point.tpr, "TPR", "detects {} of generated images (TPR)", min),
        (point.fpr, "FPR", "wrongly flags {} of real images (FPR)", max),
    ):
        if rates:
            condition = extreme(rates, key={c: rates[c].value for c in rates}.__getitem__)
            usual.append(template.format(format_percent(rates[first].value)))
            worst.append(f"{term} is {format_percent(rates[condition].value)} ({condition})")
    sentences = [f"{_describe_condition(first)}."]
    if len(run.condition_names) > 1:
        sentences.append(f"At worst, {' and '.join(worst)}.")
    if point.precision:
        sentences.append(
            f"If {format_percent(run.record.suite.prevalence)} of images are generated, expect "
            f"{point.alerts_per_10000:,.0f} alerts per 10,000 {first} images, "
            f"{format_percent(point.precision.value)} of them correct (precision)."
        )
    sentences.append(f"Its threshold is {describe_threshold(run, detector)}.")
    return Statement(f"{detector} {' and '.join(usual)}", join_sentences(*sentences))


def _describe_weakness(run: AnalyzedRun, best: Recommendation) -> Statement | None:
    parts = []
    if condition := analysis.find_hardest_condition(run, best.entry.detector):
        parts.append(_describe_condition(condition))
    if group := analysis.find_hardest_group(run, best.entry):
        counts = f"{group.true_positives:,} of {group.image_count:,}"
        parts.append(f"on images from {group.name}, of which it detects {counts}")
    return Statement("It is weakest", f"{', and '.join(parts)}.") if parts else None


def _describe_condition(condition: str) -> str:
    return "on clean images" if condition == CLEAN else f"under {condition}"


def _describe_uncertainty(run: AnalyzedRun, detector: str | None) -> Statement | None:
    if not run.ranking and not run.operating_points:
        return None
    data, first, sentences = run.record.data, run.condition_names[0], []
    part = run.board.subset.slice
    if run.unranked and not run.ranked_names:
        part = max((entry.scored for entry in run.unranked), key=lambda scored: scored.counts)
    if point := run.operating_points.get(detector or ""):
        metrics = {
            "TPR": point.tpr.get(first),
            "FPR": point.fpr.get(first),
            "precision": point.precision,
        }
        ranges = ", ".join(
            f"{term} {format_percent(m.low)} to {format_percent(m.high)}"
            for term, m in metrics.items()
            if m
        )
        sentences.append(f"Similar images could give {ranges} (95% confidence intervals).")
    if part.fake_mask.any():
        sentences.append("New generators could be harder.")
    if data.leaks.outcome == "leaking":
        sentences.append("Some test generators are related to training or validation ones.")
    if data.demonstration:
        sentences.append("This is only a demonstration: pass your own images with --data.")
    nouns = ("real image", "generated image")
    sizes = [format_count(n, noun) for n, noun in zip(part.counts, nouns, strict=True) if n]
    units = filter(None, map(run.matrix.resampler.count_units, (part.real_mask, part.fake_mask)))
    lead = "This is only a rough estimate," if min(units, default=0) < 100 else "This is"
    return Statement(f"{lead} based on {' and '.join(sizes)}.", join_sentences(*sentences))


def _describe_early_stop(run: AnalyzedRun) -> Statement | None:
    """The margin applies to the ranked AUCs, so this also gives the widths of other intervals."""
    if not (stop := run.record.early_stop):
        return None
    reached = stop.detectors
    if reached is None:
        reached = run.ranked_names if stop.is_reached else []
    claim = f"The AUC of {format_truncated_list(reached)} is" if reached else "No AUC is"
    sentences = [f"{claim} known to within {stop.margin:g}."]
    if reached and (others := [name for name in run.ranked_names if name not in reached]):
        sentences.append(f"That of {format_truncated_list(others)} is not.")
    tpr_width, auc_width = run.board.find_widest_intervals(run.ranked_names)
    if tpr_width:
        rest = f", and {auc_width:.2f} for one generator's AUC" if auc_width else ""
        sentences.append(f"The widest interval is {tpr_width:.2f} for TPR at 1% FPR{rest}.")
    verb = "stopped early, after" if stop.images < stop.of_images else "used"
    lead = f"The run {verb} {stop.images:,} of {stop.of_images:,} test images."
    return Statement(lead, join_sentences(*sentences))

"""What `reproduce` prints."""

from collections.abc import Sequence

from aigc_bench.analysis.reproduction import DetectorReproduction
from aigc_bench.report.document import Block, Document, Heading, Statement, format_count


def build_reproduction_document(
    detectors: Sequence[DetectorReproduction], changed_inputs: Sequence[str], tolerance: float
) -> Document:
    failure_count = sum(not detector.matched for detector in detectors)
    total = format_count(len(detectors), "detector")
    blocks: list[Block] = [
        Heading(f"Not reproduced: {failure_count} of {total} did not match", "bad")
        if failure_count
        else Heading(f"Reproduced: {total} matched", "good")
    ]
    for result in detectors:
        text = "matched" if result.matched else f"did not match: {'; '.join(result.problems)}"
        if result.max_difference is not None:
            text += f" (largest score difference {result.max_difference:.2g})"
        if result.changed_inputs:
            text += f". Its inputs that differ: {'; '.join(result.changed_inputs)}"
        blocks.append(Statement(result.detector, f"{text.rstrip('.')}."))
    if changed_inputs:
        blocks += [Heading("Shared inputs that differ"), *changed_inputs]
    elif not any(result.changed_inputs for result in detectors):
        blocks.append("No recorded input differs.")
    return [*blocks, f"The tolerance is {tolerance:.0%} of the scores' standard deviation."]

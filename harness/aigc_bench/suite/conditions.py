"""Builds conditions and the `prepare` and `finish` steps from a suite's entries."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from aigc_bench.io.errors import format_unknown_choice
from aigc_bench.plugins.attack import Attack
from aigc_bench.plugins.registry import Registry
from aigc_bench.suite.model import CLEAN, Condition, Step, Steps
from aigc_bench.suite.random_chain import RandomChain
from aigc_bench.suite.sweeps import MAX_CELLS, expand_sweep, get_explicit_name
from aigc_bench.suite.validation import validate_section
from aigc_bench.suite.yaml_file import Section, SourceLocation


def build_steps(section: Section, key: str, registry: Registry) -> Steps:
    steps = []
    for raw, location in section.list_entries(key):
        (_, step), *others = _expand_step(raw, location, registry)
        if others:
            raise location.build_error(f"a step of '{key}' takes one value per setting, no list.")
        if key != "chain":
            _require_cpu_step(step, key, location)
        steps.append(step)
    return tuple(steps)


def build_conditions(raw: Any, location: SourceLocation, registry: Registry) -> list[Condition]:
    if (isinstance(raw, str) and raw.lower() == CLEAN) or raw == {"use": CLEAN}:
        return [Condition(CLEAN)]
    if isinstance(raw, Section) and "random" in raw:
        step = _build_random_step(raw, registry)
        conditions = [Condition(get_explicit_name(raw) or "random", (step,))]
    elif isinstance(raw, Section) and "chain" in raw:
        raw.require_known_keys(("as", "chain"))
        steps = build_steps(raw, "chain", registry)
        name = get_explicit_name(raw) or "+".join(step.use for step in steps) or CLEAN
        conditions = [Condition(name, steps)]
    else:
        conditions = [Condition(name, (s,)) for name, s in _expand_step(raw, location, registry)]
    if any((condition.name == CLEAN) == bool(condition.steps) for condition in conditions):
        raise location.build_error("only the condition with no degradation is 'clean'. Rename it.")
    for steps in (condition.steps for condition in conditions):
        if any(isinstance(step.degradation, Attack) for step in steps[1:]):
            raise location.build_error("an attack must be the first step of its chain.")
        if len({step.goal for step in steps} - {None}) > 1:
            raise location.build_error("the steps of a chain must have the same `goal`.")
    return conditions


def select_conditions(
    conditions: Mapping[str, Condition], names: Iterable[tuple[Any, SourceLocation]]
) -> tuple[Condition, ...]:
    """Returns the named conditions, in the order of `conditions`."""
    selected = {str(name): location for name, location in names}
    for name, location in selected.items():
        if name not in conditions:
            raise location.build_error(format_unknown_choice("condition", name, conditions))
    return tuple(condition for name, condition in conditions.items() if name in selected)


def _require_cpu_step(step: Step, key: str, location: SourceLocation) -> None:
    if step.runs_on_device:
        raise location.build_error(
            f"'{step.use}' runs a network, so it cannot be in '{key}'. List it in 'conditions', "
            "alone or in a 'chain'."
        )


def _expand_step(raw: Any, location: SourceLocation, registry: Registry) -> list[tuple[str, Step]]:
    if isinstance(raw, Section) and raw.get("use") == "random" and "entries" in raw:
        # The form that a run records, with each sweep expanded.
        groups = (Section(location, {"chain": steps}) for steps, _ in raw.list_entries("entries"))
        choices = [list(build_steps(group, "chain", registry)) for group in groups]
        return [("random", _create_random_step(choices, raw))]
    classes = registry.degradations
    return [
        (e.name, Step(e.use, validate_section(classes[e.use], e.settings, e.use)))
        for e in expand_sweep(raw, location, "degradation", classes)
    ]


def _build_random_step(section: Section, registry: Registry) -> Step:
    section.require_known_keys(("as", "random", "length"))
    choices = []
    for raw, location in section.list_entries("random"):
        choices.append([step for _, step in _expand_step(raw, location, registry)])
        if sum(map(len, choices)) > MAX_CELLS:
            raise location.build_error(f"this chain has over {MAX_CELLS:,} choices. Shorten it.")
    return _create_random_step(choices, section)


def _create_random_step(choices: list[list[Step]], section: Section) -> Step:
    for step in itertools.chain(*choices):
        _require_cpu_step(step, "random", section.location)
    lengths = [length for length, _ in section.list_entries("length")] or [1, 2, 3][: len(choices)]
    if not lengths or not all(isinstance(n, int) and 1 <= n <= len(choices) for n in lengths):
        message = f"list entries under 'random', and lengths from 1 to {len(choices)}."
        raise section.build_error("length", message)
    return Step("random", RandomChain(entries=choices, length=lengths))

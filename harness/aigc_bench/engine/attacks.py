"""Scores the conditions that change one class only, after the others and apart from them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from aigc_bench.cache.sample_store import StoredSteps, get_sample_path, read_mean_squared_error
from aigc_bench.data.columns import set_column
from aigc_bench.engine.attack_objective import find_obstacle
from aigc_bench.engine.decisions import apply_decision_rule
from aigc_bench.engine.derived import score_derived
from aigc_bench.engine.device_steps import DeviceSteps, list_prepare_steps
from aigc_bench.engine.execution import execute_plan
from aigc_bench.engine.plan import Plan, build_attack_mask, make_plan
from aigc_bench.engine.results import (
    DetectorFailedError,
    DetectorResult,
    ResolvedDetector,
    attribute_errors_to,
)
from aigc_bench.io.errors import PluginError
from aigc_bench.io.log import logger
from aigc_bench.stats.roc import BoolArray
from aigc_bench.suite.model import CLEAN, Condition, Suite

_Outcomes = dict[str, pa.Table | str]
"""By attack: the scores, or why there are none."""


@dataclass(frozen=True)
class AttackStage:
    suite: Suite
    images: pa.Table
    device_steps: DeviceSteps
    shard: tuple[int, int] | None

    def score(self, results: Mapping[str, DetectorResult]) -> dict[str, DetectorResult]:
        """Adds to each complete result its scores under each attack, or why there are none."""
        updated = dict(results)
        for name, result in results.items():
            if result.status != "ok" or result.resolved.config.is_control:
                continue
            if result.resolved.config.needs_pixels:
                outcomes, result = self._score_pixels(result, updated)
            else:
                outcomes = self._score_derived(result, updated)
            scores = {key: value for key, value in outcomes.items() if not isinstance(value, str)}
            decided = apply_decision_rule(replace(result, scores=list(scores.values()))).scores
            updated[name] = replace(
                result,
                attack_scores=dict(zip(scores, decided, strict=True)),
                unevaluated_attacks={k: v for k, v in outcomes.items() if isinstance(v, str)},
            )
        return updated

    def _score_pixels(
        self, result: DetectorResult, results: Mapping[str, DetectorResult]
    ) -> tuple[_Outcomes, DetectorResult]:
        """Also returns `result` with these scores counted."""
        resolved, context = result.resolved, self.device_steps.context
        plan = make_plan([resolved], self.suite, self.images, context.hardware, self.shard)
        outcomes, conditions = _Outcomes(), []
        for condition in self.suite.attacks:
            try:
                conditions.append(self._compute_images(condition, resolved, results, plan))
            except DetectorFailedError as failure:
                outcomes[condition.name] = str(failure)
        if not conditions:
            return outcomes, result
        by_name = {condition.name: condition for condition in self.suite.attacks}
        masks = np.array([build_attack_mask(by_name[c.name], self.images) for c in conditions])
        plan = replace(plan, conditions=conditions, masks={resolved.name: masks})
        scored = execute_plan(plan, context).detectors[resolved.name]
        for condition, mask, scores in zip(conditions, masks, scored.scores, strict=True):
            mask &= plan.is_in_shard
            if scored.status != "ok" or scores["score"].filter(mask).null_count:
                outcomes[condition.name] = scored.reason or "some images could not be read."
                logger.warning(f"{resolved.name}, {condition.name}: {outcomes[condition.name]}")
            else:
                scores = set_column(scores, "mse", self._read_errors(condition, resolved, mask))
                outcomes[condition.name] = _keep_rows(scores, mask)
        return outcomes, replace(
            result,
            views_computed=result.views_computed + scored.views_computed,
            views_reused=result.views_reused + scored.views_reused,
        )

    def _compute_images(
        self,
        condition: Condition,
        resolved: ResolvedDetector,
        results: Mapping[str, DetectorResult],
        plan: Plan,
    ) -> Condition:
        target = None
        if attack := condition.attack:
            source = results.get(attack.source or resolved.name)
            if source is None or source.status != "ok":
                raise DetectorFailedError(f"the source, {attack.source}, did not finish.")
            target = source.resolved
            if obstacle := find_obstacle(attack, target.config):
                subject = f"the source, {attack.source}, cannot be attacked: "
                raise DetectorFailedError((subject if attack.source else "") + obstacle)
        pipelines = list_prepare_steps(resolved.config, self.suite.options.seed)
        images = plan.select_images(build_attack_mask(condition, self.images))
        try:
            return self.device_steps.compute(condition, pipelines, images, target)
        except PluginError as error:
            logger.warning(f"{resolved.name} is not evaluated: {error}")
            raise DetectorFailedError(str(error.__cause__)) from None

    def _read_errors(
        self, condition: Condition, resolved: ResolvedDetector, mask: BoolArray
    ) -> pa.Array:
        stored, errors = condition.steps[0].degradation, np.full(len(mask), np.nan)
        assert isinstance(stored, StoredSteps)
        prepare = list_prepare_steps(resolved.config, self.suite.options.seed)[0]
        directory = stored.get_directory(prepare)
        errors[mask] = [
            read_mean_squared_error(get_sample_path(directory, sha256))
            for sha256 in self.images["sha256"].filter(mask).to_pylist()
        ]
        return pa.array(errors, mask=np.isnan(errors))

    def _score_derived(
        self, result: DetectorResult, results: Mapping[str, DetectorResult]
    ) -> _Outcomes:
        outcomes = _Outcomes()
        for condition in self.suite.attacks:
            try:
                with attribute_errors_to(result.resolved.name):
                    outcomes[condition.name] = self._combine_members(condition, result, results)
            except DetectorFailedError as failure:
                outcomes[condition.name] = str(failure)
        return outcomes

    def _combine_members(
        self, condition: Condition, result: DetectorResult, results: Mapping[str, DetectorResult]
    ) -> pa.Table:
        """An ensemble's score, where all its members scored the same attacked images."""
        names, attack = result.resolved.config.members, condition.attack
        if not names or (attack and not attack.source):
            raise DetectorFailedError("it reads no pixels itself.")
        if missing := [name for name in names if condition.name not in results[name].attack_scores]:
            raise DetectorFailedError(f"it needs the scores of {', '.join(missing)}.")
        clean_index = [other.name for other in self.suite.all_conditions].index(CLEAN)
        mask, members = build_attack_mask(condition, self.images), {}
        for name in names:
            # The validation scores stay clean, so it learns what it learned before.
            tables = list(results[name].scores)
            attacked = results[name].attack_scores[condition.name]
            values = np.where(mask, attacked["score"], tables[clean_index]["score"])
            tables[clean_index] = set_column(tables[clean_index], "score", values)
            members[name] = replace(results[name], scores=tables)
        context = self.device_steps.context
        combined = score_derived(result.resolved, members, self.suite, self.images, context)
        if combined.status != "ok":
            raise DetectorFailedError(combined.reason)
        return _keep_rows(set_column(combined.scores[clean_index], "mse", attacked["mse"]), mask)


def _keep_rows(table: pa.Table, mask: BoolArray) -> pa.Table:
    """Replaces the other rows with nulls."""
    return table.take(pa.array(np.arange(len(mask)), mask=~mask))

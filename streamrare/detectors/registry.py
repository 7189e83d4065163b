"""The list of detectors, and the set of their instances that one monitor runs."""

from pkgutil import resolve_name
from typing import Any, ClassVar

from streamrare.common.serialization import Stateful, StateSchemaError, load_part
from streamrare.config.settings import Settings
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.clock_skew import ClockSkewDetector
from streamrare.detectors.dependency_changes import DependencyChangeDetector
from streamrare.detectors.drift import DriftDetector
from streamrare.detectors.error_guard import DetectorErrorGuard
from streamrare.detectors.extreme_amounts import ExtremeAmountDetector
from streamrare.detectors.field_statistics import FieldStatistics
from streamrare.detectors.findings import DetectorResult
from streamrare.detectors.habits import HabitDetector
from streamrare.detectors.missing_fields import MissingFieldDetector
from streamrare.detectors.new_values import NewValueDetector
from streamrare.detectors.rare_itemsets import RareItemsetDetector
from streamrare.detectors.rare_rules import RareRuleDetector
from streamrare.detectors.surges import SurgeDetector
from streamrare.detectors.violations import ViolationDetector
from streamrare.model.model import Model, ModelTick, ModelUpdate

DETECTORS: tuple[type[Detector], ...] = (
    ViolationDetector,
    HabitDetector,
    RareItemsetDetector,
    RareRuleDetector,
    NewValueDetector,
    ExtremeAmountDetector,
    MissingFieldDetector,
    DriftDetector,
    SurgeDetector,
    ClockSkewDetector,
    DependencyChangeDetector,
)
CHECK_DETECTORS = {
    "sequences": ("beliefs", "streamrare.detectors.sequences:SequenceDetector"),
    "relations": ("relations", "streamrare.detectors.relations:RelationDetector"),
    "standingquery": ("queries", "streamrare.detectors.standing_queries:StandingQueryDetector"),
}
"""By name: the setting whose entries a detector checks, and its class, which is imported and run
only if there are any."""
FAMILIES = {family.priority: family for detector in DETECTORS for family in detector.families}
"""By priority."""
if any(FAMILIES[family.priority] != family for cls in DETECTORS for family in cls.families):
    raise ValueError(f"two finding families share a priority; in use are {sorted(FAMILIES)}")


def load_detector_classes(settings: Settings) -> list[type[Detector]]:
    """Return the classes of the detectors that run under `settings`."""
    paths = (path for setting, path in CHECK_DETECTORS.values() if getattr(settings, setting))
    return [*DETECTORS, *map(resolve_name, paths)]


class DetectorSet(Stateful):
    """Runs every registered detector, each isolated from the exceptions of the others."""

    field_statistics: FieldStatistics
    error_guard: DetectorErrorGuard
    extra_state_types: ClassVar = {"instances": dict[str, dict[str, Any]]}

    def __init__(self, model: Model) -> None:
        self._stream = model.stream
        self.field_statistics = FieldStatistics(model.stream)
        self.error_guard = DetectorErrorGuard(model.stream)
        context = DetectorContext(model, self.field_statistics)
        self.instances = {
            detector_class.name: detector_class.create_instances(context)
            for detector_class in load_detector_classes(model.settings)
        }
        """By detector name, then by state key."""
        self._detectors = [d for by_key in self.instances.values() for d in by_key.values()]

    def dump_state(self) -> dict[str, Any]:
        instances = {
            name: {key: detector.dump_state() for key, detector in by_key.items()}
            for name, by_key in self.instances.items()
        }
        return super().dump_state() | {"instances": instances}

    def load_state(self, state: dict[str, Any]) -> None:
        """Load `state`. A detector or a config entry that it lacks starts with no state."""
        super().load_state(state)
        stored = state["instances"]
        if unknown_names := stored.keys() - {*CHECK_DETECTORS, *self.instances}:
            raise StateSchemaError(f"unknown detector {min(unknown_names)!r}", "instances")
        for name, by_key in self.instances.items():
            for key in by_key.keys() & stored.get(name, {}).keys():
                load_part(by_key[key], state, "instances", name, key)

    def process_events(self, update: ModelUpdate) -> list[DetectorResult]:
        """Return the results of all detectors on the new events of `update`."""
        collect = self.error_guard.collect_results
        return [
            result
            for detector in self._detectors
            for result in collect(detector.name, detector.process_events, update)
        ]

    def process_tick(self, tick: ModelTick) -> list[DetectorResult]:
        """Return the results of all detectors at `tick`, and add their memory to the budget."""
        guard = self.error_guard
        results = [
            result
            for detector in self._detectors
            for result in guard.collect_results(detector.name, detector.process_tick, tick)
        ]
        if tick.is_reviewed:
            self.review()
        self._stream.budget.structure_bytes += sum(
            guard.call(detector.name, detector.estimate_memory_bytes) or 0
            for detector in self._detectors
        )
        return results

    def review(self) -> None:
        self.error_guard.call("field statistics", self.field_statistics.review)
        for detector in self._detectors:
            self.error_guard.call(detector.name, detector.review)

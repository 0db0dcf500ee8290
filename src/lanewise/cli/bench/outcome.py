"""What became of a case."""

from dataclasses import dataclass, field

from lanewise.cli.timing import Times

PASSING = ("PASSED", "EXECUTED", "INITIALIZED")
FAILING = ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")


@dataclass
class Outcome:
    status: str = "LISTED"
    reason: str = ""
    impl: str = ""
    seconds: float = 0.0
    creation_seconds: float = 0.0
    operations: int = 0
    traffic_bytes: int = 0
    outputs: int = 0
    checked: int = 0
    errors: int = 0
    mismatches: list[str] = field(default_factory=list)
    explanation: str = ""
    times: Times | None = None
    peak_seconds: float | None = None  # of one run at the machine's measured peak


class Refusal(Exception):
    """Ends a case that is not run. The reasons start with benchdnn's words."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


def not_supported(cause: str) -> Refusal:
    return Refusal("SKIPPED", f"Case not supported: {cause}")


def type_not_supported(cause: str) -> Refusal:
    return Refusal("SKIPPED", f"Data type not supported: {cause}")


def not_enough_memory(cause: str) -> Refusal:
    return Refusal("SKIPPED", f"Not enough RAM: {cause}")


def impl_filter_hit(cause: str) -> Refusal:
    return Refusal("SKIPPED", f"Skip-impl option hit: {cause}")


def invalid_case(cause: str) -> Refusal:
    """For combinations that a product of lists cannot avoid, and that mean nothing."""
    return Refusal("SKIPPED", f"Invalid case: {cause}")


def invalid_arguments(cause: str) -> Refusal:
    """For a problem that is wrong. It counts as a failure."""
    return Refusal("INVALID_ARGUMENTS", cause)

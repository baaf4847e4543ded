"""What `check_static` returns."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["error", "shape", "synchronisation", "output", "gradient", "buffer"]


@dataclass(frozen=True)
class Finding:
    """One reason why a model is not static, and what to do about it."""

    module: str
    """As `named_modules` names it; empty for the model's own `forward`."""
    module_type: str
    kind: Kind
    cause: str
    fix: str

    def __str__(self) -> str:
        name = f"'{self.module}'" if self.module else "The model"
        return f"{name} ({self.module_type}) {self.cause}.\n  Fix: {self.fix}."


@dataclass(frozen=True)
class StaticReport:
    """What `check_static` found. It is true if all was checked, and nothing found."""

    findings: tuple[Finding, ...]
    """In the order in which the model runs. Later ones may follow from the first."""
    num_batches: int
    notes: tuple[str, ...] = ()
    """What could not be checked."""

    @property
    def ok(self) -> bool:
        """Whether nothing was found, and nothing was left unchecked."""
        return not self.findings and not self.notes

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        batches = f"{self.num_batches} batch{'' if self.num_batches == 1 else 'es'}"
        verdict = f"The model is static: no fault in {batches}."
        if not self.ok:
            verdict = (
                f"The model {'is not static' if self.findings else 'could not be checked in full'}."
            )
        return "\n".join(
            [verdict, *map(str, self.findings), *(f"Note: {note}." for note in self.notes)]
        )

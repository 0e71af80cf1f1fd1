"""Collects the errors, warnings and messages of dataset preparation or scoring, to report them together."""

from dataclasses import dataclass, field

from ..errors import InputError

MAX_WARNINGS_SHOWN = 10


@dataclass
class Diagnostics:
    """`errors` name unusable files. `warnings` are about single pairs, and `messages` are informational."""

    errors: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def merge(self, other: "Diagnostics") -> None:
        self.errors += other.errors
        self.messages += other.messages
        self.warnings += other.warnings

    def format_lines(self) -> list[str]:
        """Return the lines to print after a job that skipped the files in `errors`."""
        warnings = sorted(set(self.warnings))
        if (hidden_count := len(warnings) - MAX_WARNINGS_SHOWN) > 0:
            warnings[MAX_WARNINGS_SHOWN:] = [f"The same applies to {hidden_count:,} more pairs."]
        return [*(f"Excluded: {error}" for error in self.errors), *self.messages, *warnings]

    def raise_if_errors(self, hint: str = "") -> None:
        """Raise one InputError that lists every error, if there are any."""
        if self.errors:
            heading = f"{len(self.errors)} problem{'s' * (len(self.errors) > 1)} with the images:"
            listed = [f"  {error}" for error in self.errors]
            raise InputError("\n".join([heading, *listed, *self.messages, hint]).rstrip())

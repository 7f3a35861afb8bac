"""The raw results, one JSON object to a line, and their statistics."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

# The sections that have tables of their own kind.
COUNTS, EXTRAS = "Work for each message", "Scale, recovery and the fast path"


@dataclass(frozen=True)
class Record:
    """One round of one case, or its failure."""

    section: str
    case: str
    tier: str
    ucx: str
    unit: str = ""
    value: float | None = None
    reference: float | None = None
    against: str = "rc_verbs"
    # The target bounds value / reference, or the value if there is no reference.
    at_least: float | None = None
    at_most: float | None = None
    error: str | None = None

    def __post_init__(self) -> None:
        for number in (self.value, self.reference, self.at_least, self.at_most):
            if not isinstance(number, int | float | None):
                raise ValueError(f"{number!r} is not a number")
        if self.value is None and self.error is None:
            raise ValueError("it has neither a value nor an error")
        if self.reference is not None and self.reference <= 0:
            raise ValueError("its reference is not positive")

    def line(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return json.dumps(fields, ensure_ascii=False)


def parse(line: str, **defaults: str) -> Record:
    try:
        return Record(**(defaults | json.loads(line)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"not a result ({error}): {line.strip()}") from error


def load(path: Path) -> list[Record]:
    return [parse(line) for line in path.read_text().splitlines()]


@dataclass(frozen=True)
class Spread:
    low: float
    median: float
    high: float


def quartiles(numbers: Sequence[float]) -> Spread:
    if len(numbers) == 1:
        return Spread(numbers[0], numbers[0], numbers[0])
    return Spread(*statistics.quantiles(numbers, n=4, method="inclusive"))


@dataclass(frozen=True)
class Cell:
    """All rounds of a case on one tier and one UCX."""

    records: Sequence[Record]

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def error(self) -> str | None:
        return next((record.error for record in self.records if record.error is not None), None)

    @property
    def value(self) -> Spread:
        return quartiles([record.value for record in self.records if record.value is not None])

    @property
    def reference(self) -> Spread:
        return quartiles([record.reference for record in self.records if record.reference])

    @property
    def judged(self) -> Spread:
        """What the target bounds. Dividing within each round cancels the machine's drift."""
        return quartiles(
            [each.value / (each.reference or 1) for each in self.records if each.value is not None]
        )

    @property
    def met(self) -> bool:
        if self.error is not None:
            return False
        least, most, median = self.first.at_least, self.first.at_most, self.judged.median
        return (least is None or median >= least) and (most is None or median <= most)


Column = tuple[str, str]
Row = dict[Column, Cell]
Section = dict[str, Row]


def arrange(records: Iterable[Record]) -> dict[str, Section]:
    """By section, case, and tier and UCX; each in the order in which it first appears."""
    groups: dict[tuple[str, str, Column], list[Record]] = {}
    for each in records:
        groups.setdefault((each.section, each.case, (each.tier, each.ucx)), []).append(each)
    sections: dict[str, Section] = {}
    for (section, case, column), rounds in groups.items():
        sections.setdefault(section, {}).setdefault(case, {})[column] = Cell(rounds)
    return sections


def timed(sections: dict[str, Section]) -> dict[str, Section]:
    """The sections that compare speed with stock's."""
    return {title: rows for title, rows in sections.items() if title not in (COUNTS, EXTRAS)}


def columns_of(sections: dict[str, Section]) -> list[Column]:
    return sorted({column for rows in sections.values() for row in rows.values() for column in row})


def column_title(column: Column) -> str:
    tier, ucx = column
    return f"{tier.capitalize()}, UCX {ucx.removesuffix('.0')}"

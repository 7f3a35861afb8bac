"""Writes the results as Markdown."""

from collections.abc import Iterable, Iterator, Sequence

from .results import (
    COUNTS,
    EXTRAS,
    Cell,
    Column,
    Record,
    Section,
    arrange,
    column_title,
    columns_of,
    timed,
)

BEGIN, END = "<!-- perf/compare: begin -->", "<!-- perf/compare: end -->"
LEGEND = (
    "A ratio is Rebound's figure divided by stock's in the same round: the median over the rounds,"
    " with the quartiles in brackets. **Bold** misses the target."
)


def number(value: float) -> str:
    """Three significant digits, or all that are before the point."""
    if value == 0:
        return "0"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(0, 2 - exponent)}f}"


def ratio(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 10 else number(value)


def judged(cell: Cell) -> str:
    if cell.error is not None:
        return "**failed**"
    spread, form = cell.judged, ratio if cell.first.reference else number
    median = form(spread.median)
    if not cell.met:
        # A narrow miss must not read as the target itself.
        narrow = round(spread.median, 2) in (cell.first.at_least, cell.first.at_most)
        median = f"**{spread.median:.3f}**" if narrow else f"**{median}**"
    if spread.low == spread.high:
        return median
    return f"{median} ({form(spread.low)}–{form(spread.high)})"


def target(record: Record) -> str:
    suffix = "×" if record.reference or record.section != EXTRAS else f" {record.unit}"
    bounds = (("≥", record.at_least), ("≤", record.at_most))
    return ", ".join(f"{sign} {bound:g}{suffix}" for sign, bound in bounds if bound is not None)


def verdict(cells: Sequence[Cell]) -> str:
    met = sum(cell.met for cell in cells)
    return "yes" if met == len(cells) else f"{met} of {len(cells)}" if met else "no"


def markdown(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def speed_table(section: Section, columns: Sequence[Column]) -> str:
    """Stock's own figure is that of the first column."""
    rows = []
    for case, row in section.items():
        cells, first = list(row.values()), row.get(columns[0])
        stock = ""
        if first and first.error is None:
            stock = f"{number(first.reference.median)} {first.first.unit}"
        ratios = [judged(row[column]) if column in row else "" for column in columns]
        rows.append([case, stock, *ratios, target(cells[0].first), verdict(cells)])
    titles = [column_title(column) for column in columns]
    return markdown(["Case", f"Stock ({titles[0]})", *titles, "Target", "Met"], rows)


def counts_table(section: Section) -> str:
    cells = [(case, cell) for case, row in section.items() for cell in row.values()]
    units = dict.fromkeys(each.unit for _, cell in cells for each in cell.records if each.unit)
    rows = []
    for case, cell in cells:
        figures = ["**failed**"] * 2 * len(units)
        if cell.error is None:
            pairs = ((each.reference, each.value) for each in cell.records)
            figures = [number(figure or 0) for pair in pairs for figure in pair]
        rows.append([case, *figures])
    heads = [f"{unit.capitalize()}, {side}" for unit in units for side in ("stock", "Rebound")]
    return markdown([f"Case ({column_title(columns_of({COUNTS: section})[0])})", *heads], rows)


def extra_row(cell: Cell) -> list[str]:
    first = cell.first
    if cell.error is not None:
        return [judged(cell), "", "", "", "no"]
    figures = [f"{judged(cell)} {first.unit}", "", ""]
    if first.reference:
        reference = f"{first.against}: {number(cell.reference.median)} {first.unit}"
        figures = [f"{number(cell.value.median)} {first.unit}", reference, judged(cell)]
    return [*figures, target(first), verdict([cell]) if target(first) else ""]


def extras_table(section: Section) -> str:
    rows = [
        [case, tier, *extra_row(cell)]
        for case, row in section.items()
        for (tier, _), cell in row.items()
    ]
    return markdown(["Case", "Tier", "Rebound", "Reference", "Ratio", "Target", "Met"], rows)


def blocks(records: Sequence[Record]) -> Iterator[str]:
    sections = arrange(records)
    yield LEGEND
    for title, section in timed(sections).items():
        yield f"### {title}\n\n{speed_table(section, columns_of(timed(sections)))}"
    for title, write in ((EXTRAS, extras_table), (COUNTS, counts_table)):
        if title in sections:
            yield f"### {title}\n\n{write(sections[title])}"
    failures = [
        f"- {each.case} ({column_title((each.tier, each.ucx))}): {each.error.splitlines()[0]}"
        for each in records
        if each.error
    ]
    if failures:
        yield "### Failures\n\n" + "\n".join(failures)


def table(records: Sequence[Record]) -> str:
    return "\n\n".join(blocks(records)) + "\n"


def splice(page: str, text: str) -> str:
    """Replaces what is between the page's markers."""
    before, begin, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"the page needs a line {BEGIN}, and after it a line {END}")
    return f"{before}{begin}\n\n{text}\n{end}{after}"

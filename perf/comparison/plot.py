"""Draws the ratios with gnuplot: a panel for each section, and a line in it for each case."""

import math
import subprocess
from collections.abc import Iterator, Sequence

from .results import Column, Record, Section, arrange, column_title, columns_of, timed

# In pixels. A panel is its title, its rows and its axis, with the cases' names on the left.
PANEL_WIDTH, NAMES, RIGHT, ROW, TITLE, AXIS, HEAD = 500, 185, 22, 19, 30, 32, 62
# A hue for each tier, and a shape for each UCX, so that it can be read without colour too.
STYLES = (("#08519c", 7), ("#4fa3d9", 13), ("#b34700", 5), ("#f2a03d", 9))
TICKS = (0.01, 0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000)


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def style(index: int) -> str:
    colour, shape = STYLES[index % len(STYLES)]
    return f"linecolor '{colour}' pointtype {shape} pointsize 0.55 linewidth 1.2"


def height(section: Section) -> int:
    return TITLE + ROW * len(section) + AXIS


def ticks(low: float, high: float) -> list[float]:
    """Those in range that leave room for each other's labels, working outwards from 1."""
    chosen: list[float] = []
    for tick in sorted(TICKS, key=lambda tick: (tick not in (1, 2, 10), abs(math.log(tick)))):
        room = all(abs(math.log(tick / other)) > math.log(high / low) / 9 for other in chosen)
        if low <= tick <= high and room:
            chosen.append(tick)
    return chosen


def panel(title: str, section: Section, columns: Sequence[Column]) -> Iterator[str]:
    cells = [cell for row in section.values() for cell in row.values()]
    least, most = cells[0].first.at_least, cells[0].first.at_most
    bound = least or most or 1
    spreads = [cell.judged for cell in cells if cell.error is None]
    low = min(0.9, bound, *(spread.low for spread in spreads))
    high = max(1.1, bound, *(spread.high for spread in spreads))
    margin = (high / low) ** 0.05
    low, high = low / margin, high * margin
    better = "higher" if least else "lower"
    names = ", ".join(f"{quoted(case)} {line}" for line, case in enumerate(section))
    yield f"set label 1 {quoted(f'{title} ({better} is better)')} at graph 1, 1 right \\"
    yield "  offset 0, 0.8 font ',13'"
    yield f"set xrange [{low}:{high}]; set yrange [{len(section) - 0.5}:-0.5]"
    yield f"set ytics ({names}) scale 0"
    yield f"set xtics ({', '.join(f'{tick:g}' for tick in ticks(low, high))}) scale 0 offset 0, 0.3"
    yield f"set object 1 rectangle from {bound}, graph 0 to {high if least else low}, graph 1 \\"
    yield "  behind fillcolor '#e3f3e1' fillstyle solid noborder"
    yield "set arrow 1 from 1, graph 0 to 1, graph 1 nohead linecolor '#444444'"
    points = []
    for line, row in enumerate(section.values()):
        for index, column in enumerate(columns):
            if column in row and row[column].error is None:
                spread = row[column].judged
                y = line + 0.17 * (index - (len(columns) - 1) / 2)
                points.append(f"{index} {spread.median} {y} {spread.low} {spread.high}")
    # The last point is out of sight. It lets a panel in which all failed be drawn.
    yield from ("$points << END", *points, "-1 1 -9 1 1", "END")
    series = (
        f"$points using 2:($1 == {index} || $1 < 0 ? $3 : NaN):4:5 with xerrorbars {style(index)}"
        for index in range(len(columns))
    )
    yield "plot " + ", ".join(series)


def heading(columns: Sequence[Column], total: int) -> Iterator[str]:
    text = "Rebound ÷ stock rc_verbs: median and quartiles. Green meets the target."
    yield f"set label 2 {quoted(text)} at screen 0.5, {1 - 20 / total} center font ',14'"
    for index, column in enumerate(columns):
        x = 0.5 + 0.18 * (index - len(columns) / 2) + 0.025
        yield f"set label {3 + index} {quoted(column_title(column))} \\"
        yield f"  at screen {x}, {1 - 44 / total} point {style(index)} offset 0.6, -0.25"


def script(sections: dict[str, Section]) -> Iterator[str]:
    columns = columns_of(sections)
    # Each panel goes below the shorter of two stacks.
    depths, places = [HEAD, HEAD], []
    for section in sections.values():
        side = depths.index(min(depths))
        places.append((side, depths[side]))
        depths[side] += height(section)
    width, total = 2 * PANEL_WIDTH, max(depths)
    yield "set encoding utf8"
    yield f"set terminal svg size {width}, {total} font 'sans-serif,11' \\"
    yield "  noenhanced background 'white'"
    yield "set multiplot; unset key; set logscale x; set format x '%g×'; set errorbars 0"
    yield "set border linecolor '#999999'; set tics textcolor '#222222'"
    yield "set grid xtics ytics linetype 1 linecolor '#d8d8d8' linewidth 0.5"
    yield from heading(columns, total)
    for (side, top), (title, section) in zip(places, sections.items(), strict=True):
        yield f"set lmargin at screen {(side * PANEL_WIDTH + NAMES) / width}"
        yield f"set rmargin at screen {((side + 1) * PANEL_WIDTH - RIGHT) / width}"
        yield f"set tmargin at screen {1 - (top + TITLE) / total}"
        yield f"set bmargin at screen {1 - (top + height(section) - AXIS) / total}"
        yield from panel(title, section, columns)
        yield "unset label"
    yield "unset multiplot"


def plot(records: Sequence[Record]) -> str:
    """Returns SVG, or nothing if no case compares speed with stock's."""
    if not (sections := timed(arrange(records))):
        return ""
    commands = "\n".join(script(sections))
    return subprocess.check_output(["gnuplot"], input=commands, encoding="utf-8")

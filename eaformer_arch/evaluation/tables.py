"""Formats a comparison as Markdown, LaTeX or CSV, with every name escaped."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable

from .comparison import Cell, Column, Comparison, Row, get_metric_direction
from .protocols import GT_MEAN_LABEL
from .report import escape_csv_cell

_LEGEND = "The best is bold and the second best {}."
_TEX = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "[": "{[}",  # After a line break, these two would be read as its options.
        "*": "{*}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "σ": r"$\sigma$",
        "∞": r"$\infty$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        "–": "--",
    }
)


def to_markdown(table: Comparison) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@]|^[-+]|(?<=www)\.|:(?=\S)", r"\\\g<0>", _to_single_line(text))

    header = [
        "Method",
        *(escape_text(f"{table.titles[c.test]} {_format_heading(c.metric)}") for c in table.columns),
    ]
    rows = [
        [escape_text(name), *_format_cells(table, row, escape_text, {1: "**%s**", 2: "*%s*"})]
        for name, row in [*table.measured.items(), *table.published.items()]
    ]
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    rule = [":".ljust(first, "-"), *(":".rjust(width, "-") for width in widths)]
    lines = [" | ".join([r[0].ljust(first), *map(str.rjust, r[1:], widths)]) for r in (header, rule, *rows)]
    notes = [f"- {escape_text(note)}" for note in _format_notes(table, "italic")]
    return "\n".join([*(f"| {line} |" for line in lines), "", *notes, ""])


def to_latex(table: Comparison) -> str:
    def escape_text(text: str) -> str:
        return re.sub("-(?=-)", "-\0", _to_single_line(text)).translate(_TEX).replace("\0", "{}")

    def format_rows(rows: dict[str, Row]) -> list[str]:
        styles = {1: r"\textbf{%s}", 2: r"\underline{%s}"}
        cells = (
            [escape_text(name), *_format_cells(table, row, escape_text, styles)] for name, row in rows.items()
        )
        return [r"\midrule", *(" & ".join(row) + r" \\" for row in cells)] if rows else []

    sets, rules, start = [], [], 2
    for test, span in Counter(column.test for column in table.columns).items():
        sets.append(rf"\multicolumn{{{span}}}{{c}}{{{escape_text(table.titles[test])}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{escape_text(' '.join(_format_notes(table, 'underlined')))}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}",
            r"\toprule",
            " & ".join(["", *sets]) + r" \\",
            " ".join(rules),
            " & ".join(["Method", *(escape_text(_format_heading(column.metric)) for column in table.columns)])
            + r" \\",
            *format_rows(table.measured),
            *format_rows(table.published),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    )


def to_csv(table: Comparison) -> str:
    """Write unrounded numbers in separate cells, for use in a spreadsheet."""
    suffixes = ["", " deviation", " runs", " remarks"]
    rows: list[list[object]] = [["method"]]
    for column in table.columns:
        title = f"{table.titles[column.test]} {column.metric} [{column.test.protocol}]"
        rows[0] += [escape_csv_cell(title + suffix) for suffix in suffixes]
    words = {1: "best", 2: "second best", "†": "scored on training images", "‡": "images excluded"}
    for methods, quoted in ((table.measured, False), (table.published, True)):
        for name, row in methods.items():
            rows.append([escape_csv_cell(name)])
            for cell in map(row.get, table.columns):
                if cell is None:
                    rows[-1] += [""] * len(suffixes)
                elif quoted:
                    rows[-1] += [cell.compute_mean(), "", "", "quoted, not measured"]
                else:
                    flags = "; ".join(words[key] for key in (cell.rank, *sorted(cell.flags)) if key)
                    rows[-1] += [cell.compute_mean(), cell.compute_deviation(), len(cell.values), flags]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


FORMATS: dict[str, Callable[[Comparison], str]] = {"md": to_markdown, "tex": to_latex, "csv": to_csv}


def _format_cells(
    table: Comparison, row: Row, escape_text: Callable[[str], str], styles: dict[int, str]
) -> list[str]:
    def format_cell(column: Column, cell: Cell | None) -> str:
        if cell is None or math.isnan(cell.compute_mean()):
            return escape_text("–")
        decimals = table.get_decimal_count(column)
        value = escape_text(f"{cell.compute_mean():.{decimals}f}".replace("inf", "∞"))
        spread = "" if (deviation := cell.compute_deviation()) is None else f" ± {deviation:.{decimals}f}"
        after = escape_text(spread + "".join(sorted(cell.flags)))
        return styles.get(cell.rank or 0, "%s") % value + after

    return [format_cell(column, row.get(column)) for column in table.columns]


def _format_heading(metric: str) -> str:
    name = metric.removesuffix(GT_MEAN_LABEL)
    matched = " (GT-mean)" if name != metric else ""
    return name.upper().replace("_", " ") + matched + {1: "↑", -1: "↓", 0: ""}[get_metric_direction(metric)]


def _format_notes(table: Comparison, second_style: str) -> list[str]:
    ranked = any(cell.rank for row in table.measured.values() for cell in row.values())
    return [_LEGEND.format(second_style)] * ranked + table.format_notes()


def _to_single_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)

"""Tables of text with separators, as people, spreadsheets and archives write them."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from astropy import units as u
from astropy.table import Table

from astrobnn.errors import InputError

#: Lines that are searched for the header. Comments do not count: VizieR writes one for each column.
PREAMBLE = 50
SEPARATORS = ",;\t| "
#: Rows that are held as Python strings at one time, at some 60 bytes a cell.
BLOCK = 10_000
#: Numbers that are not identifiers in disguise: no leading zeros, and no more digits than fit.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,18})")
_DECIMAL = re.compile(
    r"(-|\+(?=.*\.))?"
    r"((0|[1-9][0-9]{0,14})(\.[0-9]*(e[-+]?[0-9]+)?|e[-+][0-9]+)?|\.[0-9]+|nan|inf)",
    re.I,
)
_RULE = re.compile(r"[-=:]*")
_UNIT = re.compile(r"[(\[]?(deg|rad|pix|px|h|d:m)\D*", re.I)
_TEXT = np.dtypes.StringDType()


def simple(name: str) -> str:
    """A column's name in lower case, without punctuation or a unit in brackets."""
    return re.sub(r"[(\[].*|[\W_]", "", unicodedata.normalize("NFKC", name).lower())


@dataclass(frozen=True)
class _Header:
    """A line that names the columns."""

    #: Its index among the lines.
    index: int
    separator: str
    names: list[str]
    #: The indices of the columns that hold positions.
    places: list[int]


def read_delimited(lines: list[str], headings: frozenset[str], source: str) -> Table:
    """The table under the line with two of `headings`. Errors name the file as `source`."""
    header = _find_header(lines, headings, source)
    if repeated := {name for name in header.names if name and header.names.count(name) > 1}:
        raise InputError(f"{source} has two columns named {', '.join(repeated)}. Rename one")
    rows, units = _rows(lines, header, source), list[str]()
    # Under the header may come a row of units, and a rule.
    for row in rows:
        if sum(bool(_UNIT.fullmatch(row[place])) for place in header.places) > 1:
            units = units or row
        elif not all(map(_RULE.fullmatch, row)):
            rows = itertools.chain([row], rows)
            break
    blocks: list[np.ndarray] = [np.empty((0, len(header.names)), _TEXT)]
    while block := list(itertools.islice(rows, BLOCK)):
        blocks.append(np.array(block, _TEXT))
    table = Table()
    for index, name in enumerate(header.names):
        cells = [cell for block in blocks for cell in block[:, index].tolist()]
        if name or any(cells):  # spreadsheets save empty columns at the sides
            table[name := name or f"column_{index + 1}"] = _typed(cells)
            table[name].unit = _unit(units[index]) if units else None
    return table


def _split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    cells = csv.reader([_spaced(line, separator)], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells, [])]


def _spaced(line: str, separator: str) -> str:
    return re.sub(r"\s", " ", line).strip() if separator == " " else line


def _as_header(line: str, index: int, headings: frozenset[str]) -> _Header | None:
    for separator in SEPARATORS:
        names = _split(line.lstrip("# "), separator)
        places = [place for place, name in enumerate(names) if simple(name) in headings]
        if len(places) > 1:
            return _Header(index, separator, names, places)
    return None


def _find_header(lines: list[str], headings: frozenset[str], source: str) -> _Header:
    """The first line with two headings that is followed by a row, which a title is not."""
    found: list[_Header] = []
    searched = 0
    for index, line in enumerate(lines):
        if (searched := searched + (not line.startswith("#"))) > PREAMBLE:
            break
        header = _as_header(line, index, headings)
        if header is None or any(header.names == earlier.names for earlier in found):
            continue
        found.append(header)
        _, below = next(_body(lines, header), (0, ""))
        width = len(_split(below, header.separator))
        fits = width == len(header.names) if header.separator == " " else width > 1
        if fits and not _as_header(below, index, headings):
            return header
    if not found:
        raise InputError(
            f"found no line in {source} that names its position columns, such as ra and dec, or "
            "x and y. If they have other names, pass those as positions (--positions)"
        )
    return found[-1]  # the table is empty, or reading its first row will say what is wrong


def _is_comment(line: str, header: _Header) -> bool:
    """Whether a line is a remark. An identifier may also begin with #, but its row is a row."""
    if not line.lstrip().startswith("#"):
        return False
    cells = _split(line, header.separator)
    if cells[0] == "#" and header.separator == " ":
        return True
    if cells[0].lstrip("# ") == header.names[0]:  # the header of a file that was joined on
        return True
    is_full = len(cells) >= len(header.names) and header.separator != " "
    return not is_full and (cells[0].startswith("# ") or not _has_position(line, header))


def _body(lines: list[str], header: _Header) -> Iterator[tuple[int, str]]:
    """The lines under the header that are neither blank nor comments, numbered from 1."""
    for index in range(header.index + 1, len(lines)):
        # Backticks close a table that was copied from Markdown.
        if (line := lines[index]).strip(SEPARATORS + "`\n") and not _is_comment(line, header):
            yield index + 1, line


def _records(lines: list[str], header: _Header, source: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line and cells. A quoted cell may span lines, but may not swallow other rows."""
    taken: list[tuple[int, str]] = []
    ended = False

    def feed() -> Iterator[str]:
        nonlocal ended
        for number, line in _body(lines, header):
            taken.append((number, line))
            yield _spaced(line, header.separator)
        ended = True

    try:
        for cells in csv.reader(feed(), delimiter=header.separator, skipinitialspace=True):
            if ended or (taken[1:] and sum(_has_position(line, header) for _, line in taken) > 1):
                break
            yield taken[0][0], [cell.strip() for cell in cells]
            taken.clear()
    except csv.Error:  # the open cell has outgrown any real one
        pass
    if taken:
        raise InputError(
            f"line {taken[0][0]} of {source} opens a quote and does not close it: "
            f"{taken[0][1].strip()[:80]}. Close it, or remove it"
        )


def _has_position(line: str, header: _Header) -> bool:
    cells = _split(line.replace('"', ""), header.separator)
    starts_a_number = re.compile(r"[-+−]?\.?\d").match
    return (
        sum(place < len(cells) and bool(starts_a_number(cells[place])) for place in header.places)
        > 1
    )


def _rows(lines: list[str], header: _Header, source: str) -> Iterator[list[str]]:
    """The rows, each with a cell for every column."""
    width = len(header.names)
    for number, cells in _records(lines, header, source):
        if not any(cells) or cells[:width] == header.names:  # files joined end to end
            continue
        if any(cells[width:]):
            raise InputError(
                f"{source} has {width} columns, and more in the row on line {number}: "
                f"{lines[number - 1].strip()[:80]}. Quote its text"
            )
        if len(cells) < width and header.separator == " ":
            raise InputError(
                f"line {number} of {source} has {len(cells)} cells for {width} columns, and spaces "
                'do not show which is blank. Write a blank cell as "", or use commas'
            )
        yield cells[:width] + [""] * (width - len(cells))


def _typed(cells: list[str]) -> np.ndarray:
    """Columns become numbers only if that loses nothing, so identifiers keep every character."""
    given = [cell for cell in cells if cell]
    if given and all(_INTEGER.fullmatch(cell) and abs(int(cell)) < 2**63 for cell in given):
        values = np.array([int(cell or 0) for cell in cells])
    elif given and all(map(_DECIMAL.fullmatch, given)):
        values = np.array([float(cell or "nan") for cell in cells])
    else:
        values = np.array(cells, str)
    if len(given) == len(cells):
        return values
    return np.ma.array(values, mask=[not cell for cell in cells])


def _unit(text: str) -> u.UnitBase | None:
    text = text.strip("()[]").replace("degrees", "deg").replace("radians", "rad")
    unit = u.Unit(re.sub("^(hours|hrs)$", "h", text), parse_strict="silent")
    return None if not text or isinstance(unit, u.UnrecognizedUnit) else unit

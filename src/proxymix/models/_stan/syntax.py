"""The little of Stan's syntax that is needed to find a program's priors.

The text comes from stanc's formatter, which puts each statement on its own line, uses braces
everywhere, and has spaces around operators but not inside the angle brackets of a type.
"""

import re
from collections.abc import Iterable

DENSITY_CALL = re.compile(r"\w+_lu?p[dm]f\(")

_BRACKET = re.compile(r"(?P<opening>[(\[{]|(?<=\w)<)|[)\]}]|(?<=\S)>")
_IDENTIFIER = re.compile(r"(?<![\w.])[A-Za-z]\w*\b(?!\()")
_INNERMOST_INDEX = re.compile(r"(?<=[\w\])>'])\[[^\[\]]*\]")
_DECLARATION = re.compile(r"(?:array\[#*\] )?(?P<type>\w+)\S* (?P<names>\w.*);")
_ASSIGNMENT = re.compile(r"\S+ (?:\.?[-+*/])?= ")
_VECTOR_TYPE = re.compile(r"\b(?:simplex|unit_vector|(?:positive_)?ordered|sum_to_zero_vector)\[")
_MATRIX_TYPE = re.compile(
    r"\b(?:(?:corr|cov|sum_to_zero|(?:row|column)_stochastic)_matrix|cholesky_factor_(?:corr|cov))"
    r"\[(#*)\]"
)


def split_blocks(code: str) -> dict[str, list[str]]:
    """Return the lines of each block, by name, without indentation or the contents of strings."""
    code = re.sub(r'"[^"\n]*"', '""', code)
    blocks = re.findall(r"^(\w[\w ]*) \{\n(.*?)^\}", code, re.MULTILINE | re.DOTALL)
    return {name: re.findall(r"\S.*", body) for name, body in blocks}


def mask_nested(text: str) -> str:
    """Replace each character inside brackets by #, so that a pattern matches only the top level."""
    characters, starts = list(text), []
    for bracket in _BRACKET.finditer(text):
        if bracket["opening"]:
            starts.append(bracket.end())
        elif starts:
            start = starts.pop()
            characters[start : bracket.start()] = "#" * (bracket.start() - start)
    return "".join(characters)


def list_identifiers(code: str) -> list[str]:
    """Return the words of `code` that are not called as functions."""
    return _IDENTIFIER.findall(code)


def remove_indices(code: str) -> str:
    while _INNERMOST_INDEX.search(code):
        code = _INNERMOST_INDEX.sub("", code)
    return code


def list_written_names(lines: Iterable[str]) -> list[str]:
    """Return the variables that `lines` declare, assign, or bind to a container's elements."""
    names: list[str] = []
    for line in lines:
        mask = mask_nested(line)
        if loop := re.fullmatch(r"for \((\w+) in (.*)\) \{", line):
            names += [] if " : " in mask_nested(loop[2]) else [loop[1]]
        elif declaration := _DECLARATION.fullmatch(mask):
            names += [part.partition(" ")[0] for part in declaration["names"].split(", ")]
        elif assignment := _ASSIGNMENT.match(mask):
            names += list_identifiers(remove_indices(line[: assignment.end()]))
    return names


def parse_type(line: str) -> tuple[str, str]:
    """Return a declaration's element type and transform, such as "real" and "lower=0"; else ""."""
    mask = mask_nested(line)
    declaration, transform = _DECLARATION.fullmatch(mask), re.search(r"<(#+)>", mask)
    transform_text = line[slice(*transform.span(1))] if transform else ""
    return declaration["type"] if declaration else "", transform_text


def remove_constraints(line: str) -> str:
    """Return a statement with the type that it declares, if any, made valid for a local."""
    line = _VECTOR_TYPE.sub("vector[", line.replace(f"<{parse_type(line)[1]}>", ""))
    if match := _MATRIX_TYPE.search(mask_nested(line)):
        sizes = line[slice(*match.span(1))]
        sizes = sizes if "," in mask_nested(sizes) else f"{sizes}, {sizes}"
        return f"{line[: match.start()]}matrix[{sizes}]{line[match.end() :]}"
    return line


def split_summands(expression: str) -> list[str]:
    """Split a sum with a density among its terms; a subtracted term keeps its minus sign.

    Another expression stays whole, as splitting it would change how scalars are broadcast.
    """
    mask = mask_nested(expression)
    if "?" in mask or not DENSITY_CALL.search(mask):
        return [expression]
    starts = [0, *(operator.start() for operator in re.finditer(" [-+] ", mask))]
    parts = (
        expression[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)
    )
    return [part.removeprefix(" + ").strip() for part in parts]


def list_variates(expression: str) -> list[str]:
    """Return the first argument of each call of a density."""
    remainders = (expression[call.end() :] for call in DENSITY_CALL.finditer(expression))
    return [text[: len(re.split(r" \||(?<![(#])\)", mask_nested(text))[0])] for text in remainders]

"""Reading a Stan program, to write a second one that has only its priors.

Stan has one sum, `target`, and no notion of a prior. Here a term of that sum is a parameter's
prior if it is a density of that parameter, and belongs to the likelihood if it involves data in
any other way.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from proxymix.models._stan import syntax

SELECTOR = "proxymix_selector"  # the last parameter of the prior program
# The owners of terms that are not one parameter's prior. Both are reserved words in Stan.
LIKELIHOOD, UNATTRIBUTED = "data", "target"

_RESHAPING_CALL = re.compile(r"\bto_(?:vector|row_vector|matrix|array_1d|array_2d)\(")
_HIDDEN_INCREMENT = re.compile(r"\w_(?:lp|jacobian)\(|\bjacobian \+=|\btarget\(\)")
_SUBTRACTED_CDF = re.compile(r"-.*(?:cdf|Phi)\(")


class InseparablePriorError(Exception):
    """A program's priors cannot be written as a program of their own."""


@dataclass(frozen=True)
class Parameter:
    """A declaration in the `parameters` block.

    Attributes:
        type_name: The type, or that of an array's elements, such as "real" or "simplex".
        transform: The text between the angle brackets, such as "lower=0".
    """

    type_name: str
    transform: str

    @property
    def is_elementwise(self) -> bool:
        """Whether each element has its own unconstrained coordinate."""
        return self.type_name in ("real", "vector", "row_vector", "matrix")

    @property
    def bound_count(self) -> int:
        return len(re.findall(r"\b(?:lower|upper)=", self.transform))


@dataclass(frozen=True)
class Term:
    """A term of `target`.

    Attributes:
        code: A statement that adds it.
        owner: The parameter whose prior it is, `LIKELIHOOD` or `UNATTRIBUTED`.
        variate: The owner's elements, such as "beta[1]", if it is their density; "" if it
            normalizes a density; and None for any other form.
    """

    code: str
    owner: str
    variate: str | None


class StanProgram:
    """The declarations and the terms of a program that `CmdStan.format_file` returned.

    Attributes:
        parameters: By name, in the order of the declarations.
        data_names: The variables of the `data` block.
        owners: The parameters, and then `UNATTRIBUTED`.
    """

    def __init__(self, code: str) -> None:
        self._blocks = syntax.split_blocks(code)
        self.parameters = {
            name: Parameter(*syntax.parse_type(line))
            for line in self._get_lines("parameters")
            for name in syntax.list_written_names([line])
        }
        self.owners = [*self.parameters, UNATTRIBUTED]
        self.data_names = syntax.list_written_names(self._get_lines("data"))
        self._constants = syntax.list_written_names(self._get_lines("data", "transformed data"))
        self._body = self._get_lines("transformed parameters", "model")
        self._written = {line: set(syntax.list_written_names([line])) for line in self._body}
        self._sums = {"target"} | {  # such as brms's `lprior`, which is added to `target` later
            name
            for name in syntax.list_written_names(self._body)
            if f"real {name} = 0;" in self._body and f"target += {name};" in self._body
        }
        self._terms = {line: list(self._split_terms(line)) for line in self._body}

    def is_truncated_density(self, name: str) -> bool:
        """Return True if the parameter is constrained, and each element has at most one density.

        A second density, or an expression written by hand, could be a part of the likelihood.
        """
        if self.parameters[name].is_elementwise and not self.parameters[name].bound_count:
            return False
        terms = (term for line in self._body for term in self._terms[line] if term.owner == name)
        variates = [term.variate for term in terms if term.variate != ""]
        is_distinct = len(set(variates)) == len(variates)
        is_indexed = all(variate and "[" in variate for variate in variates)
        return None not in variates and (len(variates) == 1 or (is_distinct and is_indexed))

    def write_prior_program(self) -> str:
        """Return a program with the Jacobian and the terms of `owners[SELECTOR]`, if there is one.

        It omits offsets and multipliers, which do not change a prior.

        Raises:
            InseparablePriorError: If the priors cannot be separated from the rest.
        """
        if any(map(_HIDDEN_INCREMENT.search, self._body)):
            raise InseparablePriorError("it has an `_lp` function, `jacobian +=` or `target()`")
        for name, parameter in self.parameters.items():
            if parameter.type_name == "tuple":
                raise InseparablePriorError(f"the parameter {name!r} is a tuple")
            if parameter.bound_count and self._find_inputs(parameter.transform)[0]:
                raise InseparablePriorError(f"the bounds of {name!r} depend on a parameter")
        blocks = {name: self._get_lines(name) for name in ("functions", "data", "transformed data")}
        blocks["parameters"] = [
            syntax.remove_constraints(line) if re.search("<(offset|multiplier)=", line) else line
            for line in [*self._get_lines("parameters"), f"real {SELECTOR};"]
        ]
        blocks["model"] = [
            line
            for index, owner in enumerate(self.owners)
            for line in (f"if ({SELECTOR} == {index}) {{", *self._slice_body(owner), "}")
        ]
        return "".join("\n".join([name + " {", *lines, "}\n"]) for name, lines in blocks.items())

    def _get_lines(self, *block_names: str) -> list[str]:
        return [line for name in block_names for line in self._blocks.get(name, ())]

    def _slice_body(self, owner: str) -> list[str]:
        """Return the terms of `owner`, and the statements on which they depend."""
        required: set[str] = set()
        while True:
            lines = self._select_lines(owner, required)
            names = set(syntax.list_identifiers(" ".join(lines))) - {"target"}
            if names <= required:
                return lines
            required |= names

    def _select_lines(self, owner: str, required: set[str]) -> list[str]:
        """Return the terms of `owner` and the lines that write `required`, in their blocks."""
        lines: list[str] = []
        block_starts: list[int] = []
        for line in self._body:
            if line.endswith("{") and not line.startswith("}"):
                block_starts.append(len(lines))
            if line.endswith(("{", "}")) or line in ("break;", "continue;"):
                lines.append(line)
            elif required & self._written[line]:
                lines.append(syntax.remove_constraints(line))
            lines += [term.code for term in self._terms[line] if term.owner == owner]
            if line == "}":
                start = block_starts.pop()
                if not any(kept.endswith(";") for kept in lines[start:]):
                    del lines[start:]
        return lines

    def _find_inputs(self, expression: str) -> tuple[set[str], bool]:
        """Return the parameters that `expression` is computed from, and whether any data are.

        Indices and sizes do not count.
        """
        names: set[str] = set()
        pending = [expression]
        while pending:
            found = set(syntax.list_identifiers(syntax.remove_indices(pending.pop()))) - names
            names |= found
            pending += [line for line, written in self._written.items() if written & found]
        return names & self.parameters.keys(), not names.isdisjoint(self._constants)

    def _split_terms(self, line: str) -> Iterator[Term]:
        variate, tilde, _ = line.partition(" ~ ")
        name, _, expression = line.removesuffix(";").partition(" += ")
        if tilde:
            owner = self._find_owner(variate)
            yield Term(line, owner, _get_plain_variate(variate, owner))
        elif name in self._sums and expression not in self._sums:
            owner = UNATTRIBUTED
            for summand in syntax.split_summands(expression):
                owner, plain_variate = self._classify_summand(summand, owner)
                yield Term(f"target += {summand};", owner, plain_variate)

    def _classify_summand(self, summand: str, previous_owner: str) -> tuple[str, str | None]:
        """Return the `owner` and the `variate` of one term of a sum."""
        if variates := syntax.list_variates(summand):
            owner = self._find_owner(" ".join(variates))
            is_call = re.fullmatch(r"\w+_lu?pdf\(#*\)", syntax.mask_nested(summand))
            return owner, _get_plain_variate(variates[0], owner) if is_call else None
        if not self._find_inputs(summand)[0]:
            return previous_owner if previous_owner in self.parameters else UNATTRIBUTED, ""
        if _SUBTRACTED_CDF.match(summand):
            return previous_owner, ""
        return self._find_owner(summand), None

    def _find_owner(self, expression: str) -> str:
        parameters, has_data = self._find_inputs(expression)
        if has_data or not parameters:
            return LIKELIHOOD
        return parameters.pop() if len(parameters) == 1 else UNATTRIBUTED


def _get_plain_variate(variate: str, owner: str) -> str | None:
    """Return `variate` if it only indexes or reshapes `owner`, and otherwise None."""
    bare = _RESHAPING_CALL.sub("", syntax.remove_indices(variate)).rstrip(")'")
    return variate if bare == owner else None

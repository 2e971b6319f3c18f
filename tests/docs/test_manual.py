"""The manual's tables and its API reference agree with the public names."""

import ast
import importlib
import inspect
import pkgutil
import re
from annotationlib import Format, get_annotations
from pathlib import Path

import pytest
from scipy import stats

import proxymix as pxm
from proxymix import causal, imputation

DOCS = Path(__file__).parents[2] / "docs"
MODULES = [each.name for each in pkgutil.iter_modules(pxm.__path__) if each.name[0] != "_"]
ROOTS = {
    "pxm": pxm,
    "stats": stats,
    "g": pxm.GaussianMixture,
    "fit": pxm.TargetFit,
    "imputed": imputation.Imputation,
    "model": causal.Uplift,
}


def resolve(node):
    """Return what an expression names, with a class for its instances. Calls must bind."""
    if isinstance(node, ast.Name):
        return ROOTS.get(node.id) or importlib.import_module(f"proxymix.{node.id}")
    if isinstance(node, ast.Attribute):
        owner = resolve(node.value)
        if hasattr(owner, node.attr):
            return getattr(owner, node.attr)
        return get_annotations(owner, format=Format.FORWARDREF)[node.attr]
    function = resolve(node.func)
    is_method = inspect.isfunction(function) and "." in function.__qualname__
    inspect.signature(function).bind(
        *[None] * (is_method + len(node.args)), **{each.arg: None for each in node.keywords}
    )
    returned = getattr(function, "__annotations__", {}).get("return")
    if isinstance(returned, str):  # a quoted name, which may be there for type checking alone
        return vars(inspect.getmodule(function)).get(returned)
    return returned


def find_python_in_r_tables():
    """Yield all the code in the Python column, and the dotted names in the notes."""
    text = (DOCS / "coming-from-r.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `.*?\|(.*?)\|(.*)\|$", text, re.MULTILINE)
    for python, notes in rows:
        yield from re.findall(r"`(.+?)`", python)
        yield from (code for code in re.findall(r"`(.+?)`", notes) if re.match(r"\w+\.\w", code))


@pytest.mark.parametrize("code", sorted(set(find_python_in_r_tables())))
def test_counterparts_of_r_functions_exist_and_take_those_arguments(code):
    resolve(ast.parse(code, mode="eval").body)


@pytest.mark.parametrize(
    "code", ["g.marginalise(a)", "g.marginal(keep=a)", "fit.evidence.logz", "g.product(h).logz"]
)
def test_invalid_counterpart_fails_to_resolve(code):
    with pytest.raises((KeyError, TypeError)):
        resolve(ast.parse(code, mode="eval").body)


def test_reference_lists_every_public_name_and_module():
    text = (DOCS / "reference.md").read_text(encoding="utf-8")
    listed = re.findall(r"^::: proxymix\.(\w+)$", text, re.MULTILINE)
    assert {*listed, "__version__"} == {*pxm.__all__, *MODULES}

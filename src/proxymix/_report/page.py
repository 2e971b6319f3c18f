"""Rendering of a template, with its styles and scripts inlined."""

import os
from importlib.resources import files

from proxymix._utils.atomic import atomic_writer
from proxymix._utils.version import __version__

_PACKAGE = "proxymix._report"


def write_page(path: str | os.PathLike[str], template: str, **context: object) -> None:
    """Write one self-contained page. Text in the context is escaped, so it stays text."""
    import jinja2  # here, to keep it out of `import proxymix`

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    html = environment.get_template(template).render(
        context, read_asset=_read_asset, version=__version__
    )
    with atomic_writer(path) as file:
        file.write(html.encode())


def _read_asset(name: str) -> str:
    return (files(_PACKAGE) / "assets" / name).read_text(encoding="utf-8")

"""The sender as one file, made of the very modules that `trainhub send` runs."""

import ast
import io
import zipfile
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_MAIN = """\
import sys

if sys.version_info < (3, 9):
    sys.exit("trainhub: send.pyz needs Python 3.9 or later.")
from hub.send.command import main

sys.exit(main("send.pyz", sys.argv[1:]))
"""


def _add_imports(source: str, found: dict[str, str]) -> None:
    """Ours, and only those that run on loading."""
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            for alias in statement.names:
                parts = [*statement.module.split("."), alias.name]
                stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
                for name in (name for stem in stems for name in (f"{stem}/__init__.py", f"{stem}.py")):
                    if parts[0] in ("hub", "parsers") and name not in found and (_ROOT / name).is_file():
                        found[name] = (_ROOT / name).read_text("utf-8")
                        _add_imports(found[name], found)


@cache
def bundle() -> bytes:
    """The same bytes for the same release."""
    sources, packed = {"__main__.py": _MAIN}, io.BytesIO(b"#!/usr/bin/env python3\n")
    _add_imports(_MAIN, sources)
    with zipfile.ZipFile(packed, "a") as archive:
        for name in sorted(sources):
            archive.writestr(zipfile.ZipInfo(name), sources[name], zipfile.ZIP_DEFLATED)
    return packed.getvalue()

"""What docs/pyg-layers.md says of each of PyG's layers."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

from pyg_layers import Field
from torch_geometric import nn as pyg

PAGE = Path(__file__).parents[3] / "docs" / "pyg-layers.md"
SECTIONS = {
    "Convolutions": pyg.conv,
    "Aggregations": pyg.aggr,
    "Normalisation": pyg.norm,
    "Pooling": pyg.pool,
}
STATUSES = ("static", "converted", "unsupported", "not run")


class Claim(NamedTuple):
    section: str
    name: str
    status: str
    needs_package: bool
    options: str = ""
    since: tuple[int, ...] = ()

    def keywords(self):
        call = ast.parse(f"f({self.options})", mode="eval").body
        return {
            k.arg: Field(k.value.attr)
            if isinstance(k.value, ast.Attribute)
            else ast.literal_eval(k.value)
            for k in call.keywords
        }


def _claims_of(section, row):
    status, names, _, exception = (cell.strip() for cell in row.strip("|").split("|"))
    other, _, options = exception.partition(" with ")
    assert status in STATUSES, row
    assert not exception or (other in STATUSES and "`" in options), row
    version = re.search(r"from PyG (\d+)\.(\d+)", options)
    since = tuple(map(int, version.groups())) if version else ()
    for name, mark in re.findall(r"`(\w+)`(†?)", names):
        yield Claim(section, name, status, bool(mark))
        for option in re.findall(r"`(.+?)`", options):
            yield Claim(section, name, other, bool(mark), option, since)


def _read_page():
    for part in PAGE.read_text(encoding="utf-8").split("\n## "):
        section, *lines = part.splitlines()
        rows = [line for line in lines if line.startswith("|")][2:]
        for row in rows if section in SECTIONS else ():
            yield from _claims_of(section, row)


CLAIMS = list(_read_page())

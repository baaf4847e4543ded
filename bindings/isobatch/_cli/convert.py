"""`isobatch convert`."""

from isobatch._cli.readers import graphs_of
from isobatch._cli.report import as_bytes
from isobatch._tables.table import GraphTable


def convert(source: str, target: str, exclude: list[str], attributes: bool) -> int:
    with graphs_of(source, exclude, attributes) as graphs:
        table = GraphTable.write(target, graphs, exclude_keys=exclude)
    print(f"Wrote {len(table):,} graphs, {as_bytes(table.nbytes)}")
    return 0

"""The commands for tables: `isobatch convert`, `info` and `verify`."""

import json
from typing import Any

from isobatch._base.text import printable
from isobatch._base.warnings import progress
from isobatch._cli.readers import graphs_of
from isobatch._cli.report import as_bytes, as_columns
from isobatch._cli.terminal import complain
from isobatch._columns.block import describe_type
from isobatch._tables.format import MANIFEST, file_checksum
from isobatch._tables.reader import StoredTable, absolute, open_stored
from isobatch._tables.table import GraphTable


def convert(
    source: str, target: str, exclude: list[str], attributes: bool, cutoff: float | None
) -> int:
    with graphs_of(source, exclude, attributes, cutoff) as graphs:
        table = GraphTable.write(target, graphs, exclude_keys=exclude)
    print(f"Wrote {len(table):,} graphs, {as_bytes(table.nbytes)}")
    return 0


def _files(stored: StoredTable) -> dict[str, int]:
    """The size of each file in use. Only these names have been checked to stay in the folder."""
    manifest = stored.manifest
    names = [entry["offsets"] for entry in manifest["dimensions"] if entry["kind"] != "graphs"]
    names += [entry["offsets"] for entry in manifest["objects"]]
    names += [entry["values"] for entry in manifest["fields"] + manifest["objects"]]
    return {name: (stored.folder / name).stat().st_size for name in names}


def _summary(stored: StoredTable) -> dict[str, Any]:
    manifest, files = stored.manifest, _files(stored)
    dimensions = [
        {"name": entry["name"], "kind": entry["kind"], "total": rows.total, "max": rows.largest}
        for entry, rows in zip(manifest["dimensions"], stored.sizes, strict=True)
    ]
    fields = [
        {
            **{key: entry[key] for key in ("name", "dtype", "shape")},
            "dimension": dimensions[entry["dimension"]]["name"],
            "offset_by": [dimensions[target]["name"] for target in entry["offset_by"]],
            "bytes": files[entry["values"]],
        }
        for entry in manifest["fields"]
    ]
    return {
        "path": str(stored.folder),
        "version": manifest["version"],
        "class": stored.block.structure.class_name,
        "num_graphs": stored.block.size,
        "bytes": sum(files.values()),
        "checksum": stored.checksum,
        "dimensions": dimensions,
        "fields": fields,
        "objects": [{"name": e["name"], "bytes": files[e["values"]]} for e in manifest["objects"]],
    }


def _as_text(summary: dict[str, Any]) -> str:
    count = summary["num_graphs"]
    sizes = [["", "mean", "max", "total"]]
    sizes += [
        [d["name"], f"{d['total'] / count:,.1f}", f"{d['max']:,}", f"{d['total']:,}"]
        for d in summary["dimensions"]
    ]
    fields = [["", "type", "a row for each of", "indexes", "size"]]
    for field in summary["fields"]:
        shape, axis = field["shape"], field["shape"].index(None)
        kind = describe_type((field["dtype"], shape[:axis], shape[axis + 1 :]))
        targets = ", ".join(dict.fromkeys(field["offset_by"]))
        fields.append([field["name"], kind, field["dimension"], targets, as_bytes(field["bytes"])])
    fields += [
        [o["name"], "object", "graphs", "", as_bytes(o["bytes"])] for o in summary["objects"]
    ]
    title = (
        f"{summary['path']}: {count:,} graphs of the class {summary['class']}, "
        f"{as_bytes(summary['bytes'])}, version {summary['version']}"
    )
    tables = (as_columns([list(map(printable, row)) for row in rows]) for rows in (sizes, fields))
    return "\n\n".join([printable(title), *tables])


def info(path: str, as_json: bool) -> int:
    summary = _summary(open_stored(absolute(path)))
    print(json.dumps(summary, indent=2) if as_json else _as_text(summary))
    return 0


def verify(path: str) -> int:
    stored = open_stored(absolute(path))
    files, expected = _files(stored), stored.manifest["files"]
    damaged = [MANIFEST] if stored.manifest.get("checksum") != stored.checksum else []
    with progress(sum(files.values()), "Verifying", unit="bytes") as bar:
        bar.unit_scale = True
        damaged += [n for n in files if file_checksum(stored.folder / n, bar) != expected[n]]
    for name in damaged:
        complain(f"{stored.folder / name}: it differs from its checksum")
    if not damaged:
        print(f"All {len(files) + 1} files match their checksums")
    return 1 if damaged else 0

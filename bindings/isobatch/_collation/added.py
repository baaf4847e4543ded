"""The level of a tensor that the user has added to a padded batch."""

from collections.abc import Mapping

from isobatch._base.warnings import warn


def level_of_added(key: str, real_rows: Mapping[str, int]) -> str | None:
    """`real_rows` has the levels with as many slots as the tensor has rows, the likeliest first."""
    named = [level for level in ("edges", "nodes") if level[:-1] in key and level in real_rows]
    level = next(iter(named or real_rows), None)
    if not named and len(set(real_rows.values())) > 1:
        warn(
            f"'{key}' was added to a batch that has as many slots for {' as for '.join(real_rows)}"
            f", and is taken to describe its {level}. Put 'node' or 'edge' in its name, or select "
            "its rows with a mask"
        )
    return level

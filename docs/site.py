"""Hooks for MkDocs that bring the README and the examples into the site, with their links."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: Any) -> Files:
    examples = [path for path in ROOT.glob("examples/**/*.*") if path.suffix != ".pyc"]
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "LICENSE", *examples]:
        name = "index.md" if path == ROOT / "README.md" else path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """In the site, the pages of docs/ lie beside the README."""
    return re.sub(r"\]\((docs/|\.\./)", "](", markdown)

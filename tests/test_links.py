"""Notebooks are renumbered as they are added, so every mention of one is checked."""

import re
from pathlib import Path

from fastcore.nbio import read_nb

ROOT = Path(__file__).parents[1]


def test_every_link_in_a_notebook_leads_to_a_file():
    links = [
        (path, target)
        for path in (ROOT / "nbs").rglob("*.ipynb")
        if path.parent.name[0] != "."
        for cell in read_nb(path).cells
        if cell.cell_type == "markdown"
        for target in re.findall(r"\]\((?!https:)([^)#\s]+\.\w+)[)#]", cell.source)
    ]
    assert len(links) > 100
    assert [f"{path.name}: {target}" for path, target in links if not (path.parent / target).is_file()] == []


def test_every_notebook_that_the_settings_name_exists():
    names = re.findall(r"nbs/[\w/]+", (ROOT / "settings.ini").read_text(encoding="utf-8"))
    assert names
    assert [name for name in names if not (ROOT / f"{name}.ipynb").is_file()] == []

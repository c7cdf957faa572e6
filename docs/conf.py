"""Sphinx settings. The tables of flags and the model cards are made from the package."""

import json
import zipfile
from pathlib import Path

from docutils import nodes

import astrobnn
from astrobnn.running import registry

project, release = "astrobnn", astrobnn.__version__
copyright = "2027, the astrobnn developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.doctest"]
exclude_patterns = ["_build", "generated"]
html_theme, html_title = "furo", "astrobnn"
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
doctest_global_setup = "import os, tempfile; os.chdir(tempfile.mkdtemp())"

generated = Path(__file__).with_name("generated")
generated.mkdir(exist_ok=True)


def table(name, head, rows):
    lines = [head, ["---"] * len(head), *rows]
    (generated / f"{name}.md").write_text(
        "".join(f"| {' | '.join(line)} |\n" for line in lines), "utf-8"
    )


table(
    "flags",
    ["Flag", "What it means, and what to do"],
    [[f"`{k}`", v] for k, v in sorted(registry.all_flags().items())],
)
for name in ("lsbg", "lens"):
    task = registry.load("task", name)
    table(
        f"{name}_columns",
        ["Column", "Unit", "Meaning"],
        [[f"`{p.name}`", p.unit, p.description] for p in task.parameters],
    )
    path = task.models / "default.zip"
    card = json.loads(zipfile.Path(path, "card.json").read_text())
    facts = {
        "Recipe": f"`{card['recipe']}`, seed {card['seed']}",
        "Settings": ", ".join(f"{key} {value}" for key, value in card["settings"].items()),
        "Training": f"{card['history'][-1]['seconds'] / 60:.0f} core-minutes",
        "Scores on fresh simulations": ", ".join(f"{k} {v:.3f}" for k, v in card["scores"].items()),
        "File": f"{path.stat().st_size / 1e6:.1f} MB, format {card['format']}",
    }
    table(f"{name}_card", ["Card", f"`{name}`"], [list(item) for item in facts.items()])


def link_to_astropy(app, env, node, text):
    """Astropy's API pages have regular names, so links to them need no network."""
    if node["reftarget"].startswith("astropy."):
        return nodes.reference(
            "", "", text, refuri=f"https://docs.astropy.org/en/stable/api/{node['reftarget']}.html"
        )
    return None


def setup(app):
    app.connect("missing-reference", link_to_astropy)

"""The package's structure, read from its source. Each rule has a control that breaks it."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
#: From the bottom. A module may import from its own layer, and from those below.
LAYERS = (
    {"errors", "version", "flags", "atomic", "programs"},
    {"images"},
    {"contract"},
    {"scene"},
    {"inference"},
    {"networks", "results"},
    {"running"},
    {"plugins", "backends"},
    {"survey"},
    {"api", "cli", "testing", "plots", "__main__", "astrobnn"},
)
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer}
#: The modules that may touch ``.diagnostics``, since they decide nothing by them.
HANDLE_DIAGNOSTICS = {
    "astrobnn.contract.estimate": "copies them",
    "astrobnn.contract.plan": "copies them",
    "astrobnn.running.finishing": "copies them to the posterior",
    "astrobnn.running.forced": "copies a band's",
    "astrobnn.plugins.lens.populations": "copies them to the population",
    "astrobnn.plugins.lens.modelling.solving": "copies the network's and the sampler's",
    "astrobnn.results.posterior_file": "stores them",
    "astrobnn.results.summary": "stores them in a table",
    "astrobnn.results.bands": "shows errors at the scale that was measured",
    "astrobnn.results.neighbours": "shows the fitted neighbours",
    "astrobnn.results.fit_figure": "shows the fitted neighbours",
    "astrobnn.cli.fitting": "shows the demo's",
    "astrobnn.plugins.lens.figures": "shows one as the label of an axis",
}


class Package:
    """The syntax of each module, by its dotted name."""

    def __init__(self, trees, packages):
        self.trees, self.packages = trees, packages

    @classmethod
    def read(cls):
        trees, packages = {}, set()
        for path in (ROOT / "astrobnn").rglob("*.py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            trees[name] = ast.parse(path.read_bytes())
            if path.stem == "__init__":
                packages.add(name)
        return cls(trees, packages)

    def adding(self, module, code):
        """A copy with more code at the end of a module."""
        body = [*getattr(self.trees.get(module), "body", []), *ast.parse(code).body]
        return Package(self.trees | {module: ast.Module(body, [])}, self.packages)

    def imports(self, module):
        """The full names of all that a module imports from the package, wherever it does so."""
        names = []
        for node in ast.walk(self.trees[module]):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parts = module.split(".") + ["__init__"] * (module in self.packages)
                source = [*parts[: -node.level], *filter(None, [node.module])]
                names += [".".join([*source, alias.name]) for alias in node.names]
        return [name for name in names if name.split(".")[0] == "astrobnn"]

    def module_of(self, name):
        return name if name in self.trees else self.module_of(name.rpartition(".")[0])

    def edges(self):
        """Pairs of a module and one that it imports."""
        return {(one, self.module_of(name)) for one in self.trees for name in self.imports(one)}

    def origin(self, name):
        """Where a name is defined, if its module only passes it on."""
        module, _, last = name.rpartition(".")
        sources = self.imports(module) if module in self.trees and name not in self.trees else []
        return next((self.origin(each) for each in sources if each.endswith("." + last)), name)


def part(module):
    """The file or folder at the top of the package that holds a module."""
    return module.split(".")[:2][-1]


def plugin(name):
    """The built-in plugin or backend that holds a name, or None for the core."""
    return ".".join(name.split(".")[:3]) if part(name) in ("plugins", "backends") else None


def upward_imports(package):
    return {(a, b) for a, b in package.edges() if HEIGHTS[part(b)] > HEIGHTS[part(a)]}


def circle(package):
    sorter = graphlib.TopologicalSorter()
    for module, imported in sorted(package.edges()):
        sorter.add(module, imported)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def imports_of_plugins(package):
    """By the core, or by another plugin."""
    return {(a, b) for a, b in package.edges() if plugin(b) not in (None, plugin(a))}


def reads_diagnostics(node):
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "getattr":
        return getattr(node.args[1], "value", None) == "diagnostics"
    return isinstance(node, ast.Attribute) and node.attr == "diagnostics"


def readers_of_diagnostics(package):
    return {
        module
        for module, tree in package.trees.items()
        if module not in HANDLE_DIAGNOSTICS and any(map(reads_diagnostics, ast.walk(tree)))
    }


def exported():
    """The names of ``astrobnn`` itself, there and in the modules that they come from."""
    stub = ast.parse((ROOT / "astrobnn" / "__init__.pyi").read_bytes())
    names = Package({"astrobnn": stub}, {"astrobnn"}).imports("astrobnn")
    return {*names, *("astrobnn." + name.rpartition(".")[2] for name in names)}


def documented():
    """The names that the manual's API page lists under a module's path."""
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    names = set(re.findall(r"\.\. (?:auto(?!module|method)|py:)\w+:: (astrobnn\.[\w.]+)", page))
    for module, members in re.findall(r"automodule:: (\S+)\n +:members: (.+)", page):
        names |= {f"{module}.{member.strip()}" for member in members.split(",")}
    return names


def private_imports(package):
    public = {package.origin(name) for name in exported() | documented()}
    return {
        (module, name)
        for module in filter(plugin, package.trees)
        for name in package.imports(module)
        if not plugin(name) and package.origin(name) not in public
    }


PACKAGE = Package.read()


def test_every_module_has_a_layer():
    assert set(map(part, PACKAGE.trees)) == HEIGHTS.keys()


def test_imports_point_down():
    assert not upward_imports(PACKAGE)


@pytest.mark.parametrize(
    "code",
    [
        "import astrobnn.running.job",
        "from astrobnn.running import job",
        "from ..running.job import Job",
        "def late():\n    from astrobnn.running.job import Job",
        "if TYPE_CHECKING:\n    from astrobnn.running.job import Job",
    ],
)
def test_an_upward_import_is_seen_in_any_form(code):
    found = upward_imports(PACKAGE.adding("astrobnn.images.psf", code))
    assert ("astrobnn.images.psf", "astrobnn.running.job") in found


def test_there_are_no_circles():
    assert not circle(PACKAGE)


def test_a_circle_within_a_layer_is_seen():
    chain = Package({}, set()).adding("astrobnn.a", "from astrobnn.b import x")
    chain = chain.adding("astrobnn.b", "from . import c").adding("astrobnn.c", "")
    assert not circle(chain)
    closed = chain.adding("astrobnn.c", "def late():\n    import astrobnn.a")
    assert set(circle(closed)) == chain.trees.keys()


def test_nothing_imports_a_plugin_or_a_backend():
    assert not imports_of_plugins(PACKAGE)


@pytest.mark.parametrize("module", ["astrobnn.api", "astrobnn.plugins.lens.task"])
def test_an_import_of_a_backend_is_seen_though_it_does_not_point_up(module):
    changed = PACKAGE.adding(module, "from astrobnn.backends.bnn import Bnn")
    assert (module, "astrobnn.backends.bnn") in imports_of_plugins(changed)


def test_diagnostics_are_only_copied_stored_and_shown():
    assert not readers_of_diagnostics(PACKAGE)


@pytest.mark.parametrize("code", ["fit.diagnostics['snr'] > 5", "getattr(fit, 'diagnostics')"])
def test_a_reader_of_diagnostics_is_seen(code):
    assert "astrobnn.api" in readers_of_diagnostics(PACKAGE.adding("astrobnn.api", code))


def test_built_in_plugins_use_only_public_names():
    assert not private_imports(PACKAGE)


@pytest.mark.parametrize(
    "name", ["astrobnn.running.job.Job", "astrobnn.scene.rendering.render", "astrobnn.scene.sky"]
)
def test_a_private_name_is_seen_even_in_a_module_with_public_ones(name):
    code = "from {} import {}".format(*name.rsplit(".", 1))
    changed = PACKAGE.adding("astrobnn.backends.emcee", code)
    assert ("astrobnn.backends.emcee", name) in private_imports(changed)

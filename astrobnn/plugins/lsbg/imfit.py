"""The lsbg model in Imfit's terms. Imfit counts pixels from 1, and angles from +y."""

from collections.abc import Iterator
from typing import Any

from astrobnn.contract.priors import Values
from astrobnn.contract.protocols import ImfitFunction
from astrobnn.contract.scene import Component, Scene
from astrobnn.errors import InputError
from astrobnn.plugins.lsbg.bulge_disc import Part
from astrobnn.plugins.lsbg.profile import BULGE, DISC, NEIGHBOUR_NAMES, PLAIN_SCENE, Galaxy
from astrobnn.scene.sersic import effective_area

_OFFSETS = {"x_0": 1, "y_0": 1, "theta": -90}
_SERSIC = {"PA": "theta", "ell": "ellip", "n": "n", "I_e": "flux", "r_e": "r_eff_pix"}
#: Every component that can have a shape.
_GALAXIES = PLAIN_SCENE[0], BULGE, DISC, *(Component(Galaxy(), name) for name in NEIGHBOUR_NAMES)


def functions(scene: Scene) -> list[ImfitFunction]:
    """The target's profiles and the sky, and then each neighbour's about its own centre."""
    if isinstance(scene[0].profile, Part):
        raise InputError(
            "Imfit cannot express a prior on the whole galaxy's light or on bulge_fraction. "
            "Use backend='emcee'"
        )
    return [_function(c, c is scene[0] or c.name in NEIGHBOUR_NAMES) for c in scene]


def _function(component: Component, has_centre: bool) -> ImfitFunction:
    if not component.profile.parameters:
        return ImfitFunction("FlatSky", {"I_sky": "sky"})
    flux, columns = component.amplitude_in(""), component.columns
    centre = {"X0": columns["x_0"], "Y0": columns["y_0"]} if has_centre else {}
    if "r_eff_pix" not in columns:
        return ImfitFunction("PointSource", centre | {"I_tot": flux})
    # An unresolved target has an index and an ellipse too, which are fixed.
    sources = {
        key: flux if name == "flux" else columns.get(name, name) for key, name in _SERSIC.items()
    }
    return ImfitFunction("Sersic", centre | sources)


def _offsets(values: Values) -> Values:
    """What Imfit adds to each of the columns that it counts differently."""
    columns = {c.columns[name]: step for c in _GALAXIES for name, step in _OFFSETS.items()}
    return {column: step for column, step in columns.items() if column in values}


def _areas(values: Values) -> Iterator[tuple[str, Any]]:
    """For each Sérsic profile among the values: its flux's name, and that over Imfit's I_e."""
    for component in _GALAXIES:
        if component.columns["n"] in values:
            yield component.amplitude_in(""), effective_area(component.own(values))


def to_imfit(values: Values) -> Values:
    """Imfit's values, under our names."""
    moved = {name: values[name] + step for name, step in _offsets(values).items()}
    return values | moved | {flux: values[flux] / area for flux, area in _areas(values)}


def from_imfit(values: Values) -> Values:
    """The inverse of `to_imfit`."""
    moved = {name: values[name] - step for name, step in _offsets(values).items()}
    return values | moved | {flux: values[flux] * area for flux, area in _areas(values)}

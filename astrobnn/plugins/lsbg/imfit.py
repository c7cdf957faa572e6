"""The lsbg model in Imfit's terms. Imfit counts pixels from 1, and angles from +y."""

from astrobnn.contract.priors import Values
from astrobnn.contract.protocols import ImfitFunction
from astrobnn.contract.scene import Scene
from astrobnn.plugins.lsbg.profile import NUCLEUS
from astrobnn.scene.sersic import effective_area

_OFFSETS = {"x_0": 1, "y_0": 1, "theta": -90}


def functions(scene: Scene) -> list[ImfitFunction]:
    """A Sérsic, a flat sky and, if the scene has a nucleus, a point source."""
    sersic = {"PA": "theta", "ell": "ellip", "n": "n", "I_e": "flux", "r_e": "r_eff_pix"}
    nucleus = [ImfitFunction("PointSource", {"I_tot": "flux_nucleus"})]
    return [
        ImfitFunction("Sersic", {"X0": "x_0", "Y0": "y_0"} | sersic),
        ImfitFunction("FlatSky", {"I_sky": "sky"}),
        *(nucleus if NUCLEUS in scene else []),
    ]


def to_imfit(values: Values) -> Values:
    """Imfit's values, under our names."""
    moved = {name: values[name] + offset for name, offset in _OFFSETS.items()}
    return values | moved | {"flux": values["flux"] / effective_area(values)}


def from_imfit(values: Values) -> Values:
    """The inverse of `to_imfit`."""
    moved = {name: values[name] - offset for name, offset in _OFFSETS.items()}
    return values | moved | {"flux": values["flux"] * effective_area(values)}

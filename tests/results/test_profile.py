"""Profiles and figures, on posteriors that are written down and not fitted."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.utils.masked import Masked
from matplotlib.colors import same_color
from matplotlib.text import Text
from mocks import wcs
from photutils.aperture import EllipticalAnnulus, EllipticalAperture

import astrobnn
from astrobnn.results.captions import rounded

SHAPE, CENTRE, WIDTH, FLUX, SKY = (121, 141), (68.3, 61.6), 12.0, 5e4, 3.0
ELLIP, THETA, SCALE, ZEROPOINT = 0.4, 35.0, 0.25, 27.0
#: Draws with a median of 0 and a standard deviation of 1.
SCATTER = np.array([-1.0, 1.0] * 10)


def gaussian(x, y, ellip=ELLIP, theta=THETA):
    turned = (x - CENTRE[0] + 1j * (y - CENTRE[1])) * np.exp(-1j * np.radians(theta))
    radius2 = turned.real**2 + (turned.imag / (1 - ellip)) ** 2
    return FLUX / (2 * np.pi * WIDTH**2 * (1 - ellip)) * np.exp(-radius2 / (2 * WIDTH**2))


def enclosed(radius):
    return FLUX * (1 - np.exp(-(radius**2) / (2 * WIDTH**2)))


def images(model, suffix="", **changes):
    plain = {"sigma": np.ones(model.shape), "mask": np.zeros(model.shape, bool)}
    return {k + suffix: v for k, v in ({"data": model, "model": model} | plain | changes).items()}


def written(ellip=ELLIP, theta=THETA, sky_error=0.0, **arrays):
    """The posterior of a Gaussian galaxy on a sloping sky."""
    y, x = np.indices(SHAPE)
    plane = 0.01 * (x - CENTRE[0])
    columns = {
        "x_0": (CENTRE[0], 0.1, u.pix),
        "y_0": (CENTRE[1], 0.1, u.pix),
        "ellip": (ellip, 0.012, u.one),
        "theta": (theta, 1, u.deg),
        "sky": (SKY, sky_error, u.adu),
        "r_eff_pix": (14, 0.4, u.pix),
        "r_eff": (3.5, 0.1, u.arcsec),
        "mag_total": (15.2526, 0.0213, u.mag),
    }
    model = gaussian(x, y, ellip, theta) + SKY + plane
    return astrobnn.Posterior(
        {name: value + error * SCATTER for name, (value, error, _) in columns.items()},
        {name: unit for name, (*_, unit) in columns.items()},
        meta={"pixel_scale": SCALE, "zeropoint": ZEROPOINT, "image_units": {"": "adu"}},
        source=images(model, sky_plane=plane, **arrays).copy,
    )


def without(posterior, *names):
    return replace(posterior, draws={k: v for k, v in posterior.draws.items() if k not in names})


def numbers(column):
    return Masked(column).filled(np.nan).value


def whole(table):
    """The rows whose ellipses are on the image, and the edges of their annuli in pixels."""
    table = table[np.isfinite(numbers(table["flux"]))]
    assert len(table) > 10
    return table, np.append(0, table["radius_outer"].to_value(u.arcsec) / SCALE)


def texts(artist):
    return [text for text in artist.findobj(Text) if text.get_text()]


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_has_its_closed_form(seed):
    ellip, theta = np.random.default_rng(seed).uniform([0, 0], [0.7, 180])
    table, edges = whole(written(ellip, theta).profile())
    mean = np.diff(enclosed(edges)) / np.diff(np.pi * edges**2 * (1 - ellip))
    bright = edges[1:] < 3 * WIDTH
    for kind in ("", "_model"):
        assert numbers(table["flux" + kind])[3:] == pytest.approx(enclosed(edges[4:]), rel=0.01)
        assert numbers(table["mu" + kind])[bright] == pytest.approx(
            ZEROPOINT - 2.5 * np.log10(mean[bright] / SCALE**2), abs=0.025
        )
    assert numbers(table["mag"])[-1] == pytest.approx(ZEROPOINT - 2.5 * np.log10(FLUX), abs=1e-3)
    assert (table["mu"].unit, table["flux"].unit) == (u.mag / u.arcsec**2, u.adu)


def test_masked_data_agree_with_photutils():
    rng, clean = np.random.default_rng(0), written().arrays
    mask = np.zeros(SHAPE, bool)
    mask[64:80, 72:100] = True
    data = rng.normal(clean["model"] + 2) + 1e6 * mask
    table, edges = whole(written(data=data, mask=mask).profile())
    sky = SKY + clean["sky_plane"]
    filled, angle = np.where(mask, clean["model"], data) - sky, THETA * u.deg
    for row, inner, outer in zip(table[3:], edges[3:], edges[4:], strict=False):
        ellipse = EllipticalAperture(CENTRE, outer, outer * (1 - ELLIP), theta=angle)
        annulus = EllipticalAnnulus(CENTRE, inner, outer, outer * (1 - ELLIP), theta=angle)
        weights = annulus.to_mask().to_image(SHAPE)
        assert numbers(row["flux"]) == pytest.approx(
            np.sum(ellipse.to_mask().to_image(SHAPE) * filled), rel=0.005
        )
        assert numbers(row["brightness"]) == pytest.approx(
            np.average(data - sky, weights=weights * ~mask), rel=0.02
        )
        assert numbers(row["masked"]) == pytest.approx(np.average(mask, weights=weights), abs=0.01)
    assert table["masked"].max() > 0.2


def test_errors_match_the_scatter_of_noise_and_sky():
    rng, model, sky_error = np.random.default_rng(1), written().arrays["model"], 0.03
    # The true noise is three times that stated, and sigma has a factor of two of that.
    scales = {"error_scale": 2.0, "noise_scale": 3.0}
    noisy = (rng.normal(model + rng.normal(0, sky_error), 1.5) for _ in range(150))
    tables = [
        whole(replace(written(sky_error=sky_error, data=data), diagnostics=scales).profile())[0]
        for data in noisy
    ]
    for name in ("brightness", "flux"):
        scatter = np.std([numbers(table[name]) for table in tables], axis=0)
        assert numbers(tables[0][name + "_err"]) == pytest.approx(scatter, rel=0.2)


def test_what_cannot_be_measured_is_masked():
    y, x = np.indices(SHAPE)
    table = written(mask=np.hypot(x - CENTRE[0], y - CENTRE[1]) < 4).profile()
    assert table["brightness"].mask[0] and table["masked"][0] == 1
    assert table["flux"][0] == table["flux_model"][0] and table["brightness_model"][0] > 0
    # The ellipses first touch the image's right edge.
    angle = np.radians(THETA)
    reach = (SHAPE[1] - 0.5 - CENTRE[0]) / np.hypot(np.cos(angle), (1 - ELLIP) * np.sin(angle))
    beyond = table["radius_outer"] > reach * SCALE * u.arcsec
    assert beyond.any() and list(table["flux"].mask) == list(beyond)


def test_a_band_on_another_grid_has_the_same_profile(tmp_path):
    first, own, other = written(), wcs(), wcs(0.4, 40, 1, (60, 50))
    y, x = np.indices((130, 130))
    model = gaussian(*own.world_to_pixel(other.pixel_to_world(x, y))) * (0.4 / SCALE) ** 2
    arrays = images(gaussian(*np.indices(SHAPE)[::-1]), "_g") | images(10 * model, "_r")
    meta = {"zeropoint": {"g": 27, "r": 29.5}, "image_units": {"_g": "adu", "_r": "nJy"}}
    both = replace(first, source=arrays.copy, meta=first.meta | meta, wcs={"_g": own, "_r": other})
    both.write(tmp_path / "p.fits")
    both = astrobnn.Posterior.read(tmp_path / "p.fits")
    table, edges = whole(both.profile("r"))
    assert numbers(table["flux"])[3:] == pytest.approx(10 * enclosed(edges[4:]), rel=0.015)
    assert table["flux"].unit == u.nJy and both.profile().meta["band"] == "g"
    assert numbers(table["mu"])[0] == pytest.approx(numbers(both.profile()["mu"])[0], abs=0.02)
    legend = both.plot_profile().axes[0].get_legend()
    assert {"Data, g", "Model, r"} <= {text.get_text() for text in texts(legend)}
    with pytest.raises(astrobnn.InputError, match="It has g, r"):
        both.profile("z")


def test_a_catalogue_s_position_on_its_tile_is_moved_to_the_stamp():
    stamp = written()
    moved = {"x_0": stamp.draws["x_0"] + 900, "y_0": stamp.draws["y_0"] - 7}
    tile = replace(stamp, draws=stamp.draws | moved, meta=stamp.meta | {"stamp_corner": [900, -7]})
    assert numbers(tile.profile()["brightness"]) == pytest.approx(
        numbers(stamp.profile()["brightness"])
    )


def test_without_a_shape_or_calibration_it_has_circles_in_pixels():
    bare = replace(without(written(ellip=0), "theta", "ellip"), meta={"image_units": {"": ""}})
    table = bare.profile()
    assert table["radius"].unit == u.pix and not {"mu", "mag"} & set(table.colnames)
    assert numbers(table["flux"])[10] == pytest.approx(
        enclosed(table["radius_outer"][10].value), rel=0.005
    )
    assert bare.plot_profile().axes[0].get_yscale() == "log"


def test_a_posterior_with_no_profile_says_why():
    posterior = written()
    unmodelled = {name: array for name, array in posterior.arrays.items() if name != "model"}
    for reason, lacking in {
        "no centre": without(posterior, "x_0"),
        "no model": replace(posterior, source=unmodelled.copy),
        "no unmasked pixel": written(mask=np.ones(SHAPE, bool)),
        "no image. It broke": astrobnn.Posterior({}, {}, message="It broke"),
    }.items():
        with pytest.raises(astrobnn.InputError, match=reason):
            lacking.plot_profile()


def test_a_file_of_format_1_has_a_profile():
    stored = astrobnn.Posterior.read(Path(__file__).parents[1] / "stored" / "posterior_1.fits")
    table = stored.profile()
    pulls = numbers((table["brightness"] - table["brightness_model"]) / table["brightness_err"])
    assert 0.2 < np.sqrt(np.mean(pulls**2)) < 1.5
    assert any(text.get_text().startswith("mag = 17.49") for text in texts(stored.plot_fit()))


def test_plot_profile_draws_the_table():
    posterior = written()
    table, (left, right) = posterior.profile(), posterior.plot_profile().axes
    assert left.lines[0].get_ydata()[:10] == pytest.approx(numbers(table["mu"])[:10])
    assert right.lines[0].get_ydata()[:10] == pytest.approx(numbers(table["mag"])[:10])
    assert left.yaxis_inverted() and right.yaxis_inverted()


def test_plot_fit_shows_what_is_checked():
    mask = np.zeros(SHAPE, bool)
    mask[:9, :9] = True
    posterior = written(data=written().arrays["model"] + 3 * mask, mask=mask)
    figure = replace(posterior, flags=frozenset({"odd$^$"})).plot_fit()
    figure.canvas.draw()
    data, model, residual = figure.axes[:3]
    assert residual.images[0].get_array()[0, 0] == pytest.approx(3)
    assert 0 < residual.images[1].get_array()[0, 0, 3] < 0.5
    assert "mag_total = 15.253 ± 0.021\nr_eff = 3.50 ± 0.10″\nellip = 0.400 ± 0.012" in [
        text.get_text() for text in texts(model)
    ]
    assert [t.get_text() for t in texts(data) if same_color(t.get_color(), "red")] == [r"odd\$^\$"]

    (bar,) = (artist for artist in data.artists if hasattr(artist, "size_bar"))
    assert bar.txt_label.get_text() == "10″"
    assert bar.size_bar.get_children()[0].get_width() == 10 / SCALE
    isophote = FLUX / (2 * np.pi * WIDTH**2 * (1 - ELLIP)) * np.exp(-(14**2) / (2 * WIDTH**2))
    assert gaussian(*model.patches[0].get_xy().T) == pytest.approx(isophote)


def test_another_task_shows_its_sampled_parameters():
    other = without(written(), "ellip")
    other = replace(other, meta=other.meta | {"priors": {"theta": {}, "sky": {}}})
    assert "theta = 35.0 ± 1.0°" in [text.get_text() for text in texts(other.plot_fit())]


@pytest.mark.parametrize(
    ("percentiles", "text"),
    [
        ((1.23456, 1.22, 1.25), "1.235 ± 0.015"),
        ((1.0, 0.9001, 1.0999), "1.00 ± 0.10"),
        ((23456.0, 22222.0, 24690.0), "23500 ± 1200"),
        ((2.1234e-7, 2.1e-7, 2.1468e-7), "(2.123 ± 0.023)e-7"),
        ((0.02, 0.01, 0.09), "0.020 +0.070 −0.010"),
        ((4.0, 4.0, 4.0), "4"),
    ],
)
def test_values_are_rounded_to_their_errors(percentiles, text):
    assert rounded(*percentiles) == text

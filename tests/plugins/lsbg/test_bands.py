import galsim
import numpy as np
import pytest
from mocks import PLAIN, SEEING, TRUTH, assert_agree, assert_recovers, galaxy, light, star, wcs
from scipy import ndimage, stats
from tensorflow_probability.substrates.jax import distributions as tfd

import astrobnn

SHAPE = {name: value for name, value in TRUTH.items() if name != "flux"}
BANDS = {
    "g": galaxy(1, 0.5, psf=galsim.Moffat(3, fwhm=5), flux=1250),
    "r": galaxy(2),
    "i": galaxy(3, -1, flux=3000),
}


@pytest.mark.parametrize("backend", ["bnn", "emcee"])
def test_bands_share_a_shape_and_keep_their_own_photometry(backend):
    posterior = astrobnn.fit(BANDS, backend=backend, zeropoint={"g": 27, "r": 27, "i": 26})
    assert_recovers(
        posterior, SHAPE | {"g-r": 0.753, "r-i": 1.198, "sky_g": 0.5, "sky_i": -1, "flux_r": 2500}
    )
    assert posterior.draws["r_eff"].std() < 0.85 * astrobnn.fit(BANDS["i"]).draws["r_eff"].std()
    assert [ax.get_title() for ax in posterior.plot_fit().axes[:9:3]] == [
        f"Data and mask, {band}" for band in "gri"
    ]


def test_a_band_may_have_its_own_pixel_grid():
    first = galaxy(2)
    first.wcs, other = wcs(), wcs(0.4, 40, 1, (20, 25))
    x, y = other.world_to_pixel(first.wcs.pixel_to_world(32.3, 30.8))
    tip = other.world_to_pixel(
        first.wcs.pixel_to_world(32.3 + np.cos(np.radians(35)), 30.8 + np.sin(np.radians(35)))
    )
    theta = np.degrees(np.arctan2(tip[1] - y, tip[0] - x))
    neighbour = np.array(other.world_to_pixel(first.wcs.pixel_to_world(50, 15)))
    second = galaxy(
        3,
        star(*neighbour, 500, (50, 44)),
        (50, 44),
        SEEING,
        x_0=x,
        y_0=y,
        theta=theta,
        r_eff_pix=7 * 0.25 / 0.4,
        flux=1250,
    )
    second.wcs = other
    posterior = astrobnn.fit({"r": first, "z": second})
    assert_recovers(posterior, SHAPE | {"r-z": -0.753})
    assert posterior.image("data", "r").mask[15, 50]  # found in z alone


def test_a_reference_band_alone_decides_the_shape():
    posterior = astrobnn.fit(BANDS | {"g": galaxy(1, r_eff_pix=8)}, reference_band="r", **PLAIN)
    assert_agree(astrobnn.fit(BANDS["r"], **PLAIN), posterior)
    assert np.corrcoef(posterior.draws["flux_i"], posterior.draws["r_eff"])[0, 1] > 0.7


@pytest.mark.parametrize("order", ["ur", "ru"])
def test_an_undetected_band_gives_a_limit_and_spoils_nothing(order):
    images = {"u": galaxy(4, flux=1e-3), "r": BANDS["r"]}
    posterior = astrobnn.fit({band: images[band] for band in order})
    assert posterior.flags == {"lsbg.upper_limit"}
    assert (
        0 < posterior.diagnostics["flux_limit_u"] < 80
        and "flux_limit_r" not in posterior.diagnostics
    )
    assert_agree(astrobnn.fit(BANDS["r"]), posterior, sigmas=0.4)


def test_a_sky_that_the_bands_share_cancels_in_colours_and_not_in_sizes():
    lumps = 3 * ndimage.gaussian_filter(
        np.random.default_rng(5).normal(size=(2, 64, 64)), (0, 3, 3)
    )
    alike, unlike = (
        astrobnn.fit({"g": galaxy(1, lumps[0]), "r": galaxy(2, other)}, mask_neighbors=False)
        for other in lumps
    )
    assert alike.draws["g-r"].std() < 0.8 * unlike.draws["g-r"].std()
    assert alike.diagnostics["band_correlation_r"] > 0.7
    for posterior in (alike, unlike):
        assert_recovers(posterior, SHAPE | {"g-r": 0})


def test_a_prior_can_name_one_band():
    draws = astrobnn.fit(BANDS, priors={"sky_r": 0, "mag_g": (19.25, 19.26)}).draws
    assert np.ptp(draws["sky_r"]) == 0 < np.ptp(draws["sky_g"])
    assert 19.25 <= draws["mag_g"].min() < draws["mag_g"].max() <= 19.26


@pytest.mark.parametrize(
    ("image", "keywords", "message"),
    [
        ({"g": galaxy(), "r": galaxy(shape=(60, 60))}, {}, "WCS"),
        (BANDS, {"reference_band": "z"}, "Name one"),
        (BANDS, {"zeropoint": {"g": 27}}, "not for 'r'"),
        (BANDS, {"refine": False}, "one band"),
        (BANDS, {"task": "lens"}, "one band at a time"),
        (galaxy(), {"bands": ["g", "r"]}, "several bands"),
    ],
)
def test_bad_bands_name_their_cause(image, keywords, message):
    with pytest.raises(astrobnn.InputError, match=message):
        astrobnn.fit(image, **keywords)


def test_a_forced_band_obeys_its_prior():
    images, fixed = {name: BANDS[name] for name in "ri"}, SHAPE | {"sky_i": -1}

    def flux(**more):
        draws = astrobnn.fit(images, reference_band="r", priors=fixed | more, **PLAIN).draws
        return draws["flux_i"]

    free = flux()
    middle, width = free.mean(), free.std()
    held = flux(flux_i=tfd.Normal(np.float32(middle + 2 * width), np.float32(width)))
    assert held.mean() == pytest.approx(middle + width, abs=0.15 * width)
    assert held.std() == pytest.approx(width / 2**0.5, rel=0.12)


def test_a_forced_band_obeys_its_poisson_counts():
    shape = light(psf=None, flux=1).clip(0)
    counts = np.random.default_rng(0).poisson(8 * shape + 0.02)
    images = {"r": galaxy(psf=None), "u": counts}
    draws = astrobnn.fit(
        images,
        reference_band="r",
        gain=1,
        priors=SHAPE | {"sky_u": 0.02, "flux_u": (0, 60)},
        **PLAIN,
    ).draws["flux_u"]
    fluxes = np.linspace(0, 60, 241)
    chance = stats.poisson.logpmf(counts, fluxes[:, None, None] * shape + 0.02).sum((1, 2))
    growth = np.cumsum(np.exp(chance - chance.max()))
    expected = np.interp([0.16, 0.5, 0.84], growth / growth[-1], fluxes + 0.125)
    assert np.percentile(draws, [16, 50, 84]) == pytest.approx(expected, abs=0.7)


def test_a_galaxy_is_injected_into_every_band():
    sky = {name: galaxy(seed, shape=(96, 96), flux=1e-6) for seed, name in enumerate("gr")}
    result = astrobnn.calibrate(image=sky, count=4, draws=200)
    assert np.abs([result.errors(name) for name in ("flux_g", "flux_r", "g-r")]).max() < 4


def test_a_forced_band_takes_the_reference_bands_structure():
    lump = light(x_0=39, y_0=35, r_eff_pix=4, flux=4000)
    images = {"r": galaxy(1, lump, flux=2e4), "g": galaxy(2, lump / 2, flux=1e4)}
    posterior = astrobnn.fit(images, reference_band="r", mask_neighbors=False)
    assert_recovers(posterior, {"r-g": -0.753, "flux_total_g": 12000})
    assert posterior.draws["r-g"].std() < 0.01 and not posterior.flags

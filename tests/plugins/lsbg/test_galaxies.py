import galsim
import numpy as np
import pytest
from astropy import units as u
from astropy.nddata import CCDData, StdDevUncertainty, VarianceUncertainty
from mocks import (
    DATA,
    PLAIN,
    TRUTH,
    assert_agree,
    assert_recovers,
    draw,
    galaxy,
    light,
    needs_data,
    sersic,
    star,
    wcs,
)

import astrobnn
from astrobnn.plugins.lsbg import frame


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(
    ("shape", "radius"),
    [((24, 30), 2), ((64, 64), 7), ((150, 330), 30), ((1024, 1024), 90), ((1024, 700), 3)],
)
def test_one_model_serves_every_stamp(shape, radius, refine):
    truth = TRUTH | {
        "x_0": shape[1] / 2 + 1.3,
        "y_0": shape[0] / 2 - 0.8,
        "r_eff_pix": radius,
        "flux": 300 * radius,
    }
    posterior = astrobnn.fit(galaxy(shape=shape, **truth), refine=refine)
    assert_recovers(posterior, truth)
    assert not posterior.flags


def test_derived_columns_match_galsim():
    image = galaxy(flux=2.5e6)
    medians = {
        name: numbers[0]
        for name, numbers in astrobnn.fit(image, structure=False, nucleus=False, psf_error=0)
        .percentiles()
        .items()
    }
    profile, angle = sersic(TRUTH | {"flux": 2.5e6}), np.radians(35)

    def magnitude(flux_per_pixel):
        return 27 - 2.5 * np.log10(flux_per_pixel / 0.25**2)

    expected = {
        "r_eff": 1.75,
        "r_circ": 1.75 * 0.6**0.5,
        "mag": 27 - 2.5 * np.log10(2.5e6),
        "mu_0": magnitude(profile.xValue(0, 0)),
        "mu_eff": magnitude(profile.xValue(7 * np.cos(angle), 7 * np.sin(angle))),
        "mu_mean": magnitude(1.25e6 / (np.pi * 49 * 0.6)),
    }
    assert {name: medians[name] for name in expected} == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize(("angle", "parity"), [(0, -1), (70, -1), (200, 1)])
def test_sky_position_and_angle_match_astropy(angle, parity):
    image = galaxy(flux=2.5e4)
    image.wcs = wcs(angle=angle, parity=parity)
    centre, tip = (
        image.wcs.pixel_to_world(
            32.3 + d * np.cos(np.radians(35)), 30.8 + d * np.sin(np.radians(35))
        )
        for d in (0, 5)
    )
    assert_recovers(
        astrobnn.fit(image),
        {
            "ra": centre.ra.deg,
            "dec": centre.dec.deg,
            "pa": centre.position_angle(tip).to_value(u.deg) % 180,
        },
    )


def test_an_angle_near_180_has_a_narrow_interval():
    theta = astrobnn.fit(galaxy(theta=179.8)).draws["theta"]
    assert theta.std() < 2 and abs((theta.mean() + 90) % 180 - 90) < 3


@pytest.mark.parametrize("seed", range(3))
def test_flips_transposes_scalings_and_padding_change_only_what_they_should(seed):
    rng = np.random.default_rng(seed)
    image = galaxy(
        seed, star(*rng.uniform(5, 20, 2), 400), theta=rng.uniform(20, 70), n=rng.uniform(0.6, 2)
    )
    first = astrobnn.fit(image)

    def refit(change, scale=1.0, mask=None, psf=lambda a: a):
        data = scale * change(image.data)
        return astrobnn.fit(
            CCDData(
                data,
                unit="adu",
                uncertainty=StdDevUncertainty(scale + 0 * data),
                mask=mask,
                psf=psf(image.psf),
            )
        )

    padding = ((3, 40), (25, 0))
    cases = [
        (
            refit(np.fliplr, psf=np.fliplr),
            lambda d: {"x_0": 63 - d["x_0"], "theta": 180 - d["theta"]},
        ),
        (
            refit(np.transpose, psf=np.transpose),
            lambda d: {"x_0": d["y_0"], "y_0": d["x_0"], "theta": 90 - d["theta"]},
        ),
        (refit(np.array, 3e-7), lambda d: {"flux": d["flux"] / 3e-7}),
        (
            refit(
                lambda a: np.pad(a, padding),
                mask=np.pad(np.zeros((64, 64), bool), padding, constant_values=True),
            ),
            lambda d: {"x_0": d["x_0"] - 25, "y_0": d["y_0"] - 3},
        ),
    ]
    for posterior, back in cases:
        restored = astrobnn.Posterior(
            dict(posterior.draws) | back(posterior.draws), posterior.units
        )
        assert_agree(first, restored, TRUTH, sigmas=0.45, widths=0.25)


def test_the_networks_views_are_the_images_symmetries():
    from astrobnn.plugins.lsbg.locate import locate
    from astrobnn.plugins.lsbg.simulator import blank

    def view(data, values):
        observation = blank((64, 64))
        observation.data[:] = data
        blob = locate(observation)
        return {
            k: v[None] for k, v in frame.frame_inputs(observation, blob).items()
        }, frame.to_frame(values | {"sky": 0}, blob)

    inputs, target = view(galaxy().data, TRUTH)
    expected, turned_target = view(
        galaxy().data[:, ::-1].T, TRUTH | {"x_0": 30.8, "y_0": 63 - 32.3, "theta": 125}
    )
    for name, array in frame.turned(inputs, 5).items():
        assert array == pytest.approx(expected[name], abs=1e-3)
    assert frame.symmetry(5) @ target == pytest.approx(turned_target, abs=1e-3)


RING = draw(galsim.Gaussian(sigma=8, flux=3e4) - galsim.Gaussian(sigma=6, flux=1.65e4), 32, 32)
#: Twelve spokes, which are finer than any structure that is fitted.
SPOKES = light(psf=None, r_eff_pix=14, n=0.5, ellip=0, flux=2e5) * (
    1 + 0.9 * np.cos(12 * np.arctan2(*np.indices((64, 64)) - 31.5))
)


@pytest.mark.parametrize(
    ("image", "keywords", "flag"),
    [
        (galaxy(flux=1e-3), {}, "lsbg.no_galaxy"),
        (galaxy(flux=1e-3), {"refine": False}, "lsbg.no_galaxy"),
        (galaxy(r_eff_pix=80, n=2, flux=6000), {}, "lsbg.size_unconstrained"),
        (galaxy(flux=1e-3, extra=star(32, 32, 3000)), PLAIN, "prior_bound"),
        (galaxy(x_0=52, y_0=14), {}, "off_target"),
        (galaxy(flux=1e-3, extra=RING), {"structure": False, "nucleus": False}, "lsbg.poor_fit"),
        (galaxy(flux=1e-3, extra=SPOKES), {}, "lsbg.poor_fit"),
        (galaxy(r_eff_pix=3).data, {}, "lsbg.seeing"),
        (galaxy(flux=1e7), {"refine": False}, "outside_training"),
    ],
)
def test_each_doubt_has_its_flag(image, keywords, flag):
    assert flag in astrobnn.fit(image, **keywords).flags


@pytest.mark.parametrize("backend", ["bnn", "emcee"])
def test_a_nucleus_is_fitted_not_masked_and_not_absorbed(backend):
    posterior = astrobnn.fit(galaxy(extra=star(32.3, 30.8, 400), flux=8000), backend=backend)
    assert_recovers(posterior, TRUTH | {"flux": 8000, "flux_nucleus": 400})
    assert (
        posterior.diagnostics["nucleus"]
        and "nucleus" in posterior.message
        and not posterior.mask[31, 32]
    )


def test_a_nucleus_keeps_its_pixels_on_a_large_stamp():
    shape, centre = (256, 256), {"x_0": 127.3, "y_0": 129.6}
    truth, point = TRUTH | centre | {"r_eff_pix": 45, "flux": 2e5}, star(127.3, 129.6, 1, shape)
    posterior = astrobnn.fit(galaxy(0, 300 * point, shape, **truth), **PLAIN | {"nucleus": True})
    assert_recovers(posterior, truth | {"flux_nucleus": 300})
    clean = light(shape, **truth)
    assert np.sum((posterior.image("model").data - clean - 300 * point) ** 2) < 35
    changes = [
        light(shape, **truth | change) - clean for change in ({"n": 1.25}, {"r_eff_pix": 46})
    ]
    slopes = np.reshape([point, clean / 1e3, np.ones(shape), *changes], (5, -1))
    fisher = np.linalg.inv(slopes @ slopes.T)[0, 0] ** 0.5
    assert posterior.draws["flux_nucleus"].std() == pytest.approx(fisher, rel=0.12)


def test_a_nucleus_is_only_there_if_needed_or_asked_for():
    assert "flux_nucleus" not in astrobnn.fit(galaxy())
    assert "flux_nucleus" not in astrobnn.fit(galaxy(extra=star(32.3, 30.8, 400)), nucleus=False)
    assert 0 < np.median(astrobnn.fit(galaxy(), nucleus=True).draws["flux_nucleus"]) < 40


def test_an_injected_galaxy_is_what_its_truth_says():
    from astrobnn.plugins.lsbg import Lsbg
    from astrobnn.plugins.lsbg.simulator import blank

    observation, truth = Lsbg().inject(np.random.default_rng(0), blank((64, 64)))
    assert observation.data == pytest.approx(
        light(psf=None, **truth), abs=0.01 * observation.data.max()
    )


@needs_data
def test_ic3478_matches_imfit():
    folder = DATA / "galaxies"
    image = astrobnn.read(
        folder / "ic3478.fits", mask=folder / "ic3478_mask.fits", psf=folder / "ic3478_psf.fits"
    )
    image.uncertainty = VarianceUncertainty((image.data + 130.14) / 4.725 + (4.3 / 4.725) ** 2)
    found = astrobnn.fit(
        image, priors={"sky": 0}, mask_neighbors=False, noise="white", nucleus=False
    ).percentiles()
    assert [found["r_eff_pix"][0], found["n"][0]] == pytest.approx([59.52, 2.481], rel=0.03)
    assert [found[name][0] for name in ("ellip", "x_0", "y_0")] == pytest.approx(
        [0.2276, 127.92, 128.08], abs=0.02
    )


@needs_data
@pytest.mark.parametrize(
    ("name", "keywords", "low", "high"),
    [
        ("hsc_lsbg", {}, 35, 44),
        ("legacy_grz", {"bands": ["r"], "psf": DATA / "galaxies/legacy_grz_psf.fits"}, 6.0, 7.34),
        (
            "des_compact",
            {"psf": DATA / "galaxies/des_compact_psf.fits", "psf_oversampling": 4},
            1.9,
            2.45,
        ),
    ],
)
def test_real_galaxies_match_their_published_sizes(name, keywords, low, high):
    posterior = astrobnn.fit(DATA / "galaxies" / f"{name}.fits", **keywords)
    assert low < np.median(posterior.draws["r_eff_pix"]) < high
    assert not posterior.flags

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from astropy.nddata import CCDData, StdDevUncertainty
from astropy.table import Table
from mocks import DATA, needs_data
from scipy import ndimage, stats
from tensorflow_probability.substrates.jax import distributions as tfd

import astrobnn
from astrobnn.plugins import lens
from astrobnn.plugins.lens import simulator, sources
from astrobnn.plugins.lens.grid import cell_centres, moments

network = partial(astrobnn.fit, task="lens", refine=False)


def mock(seed=0, **changes):
    rng = np.random.default_rng(seed)
    p = (
        simulator.draw_lens(rng, False)
        | {"source_r": 0.15, "arcs": 0.15, "noise": 1e-3, "b": 1.2, "q": 0.8}
        | changes
    )
    made = simulator.observe(
        rng, p, sources.draw_source(rng, None, False), sources.analytic_psf(rng)
    )
    return CCDData(
        made.image,
        unit="adu",
        uncertainty=StdDevUncertainty(made.error),
        psf=made.psf,
        meta={"PIXSCALE": 0.05},
    )


def test_strong_substructure_is_told_from_none():
    rough, smooth = (network(mock(log_variance=v, beta=3.5)) for v in (-2.3, -9))
    assert np.median(rough.draws["log_variance"]) > -3.2 and np.median(rough.draws["beta"]) < 4.3
    assert np.median(smooth.draws["log_variance"]) < -3.5 and np.median(smooth.draws["beta"]) > 5.5
    assert np.median(smooth.draws["einstein_radius"]) == pytest.approx(1.2 / 0.8**0.5, rel=0.05)
    assert set(smooth.diagnostics["members"]) == {"analytic", "real", "both"}
    assert (
        0 < smooth.diagnostics["epistemic_share"] < 0.3
        and "5.5 arcsec" in smooth.meta["conventions"]["log_variance"]
    )


@pytest.mark.parametrize(
    ("change", "scale", "tolerance"),
    [
        (np.rot90, 0.05, 0.05),
        (np.fliplr, 0.05, 0.05),
        (lambda a: a if len(a) < 40 else np.pad(a, ((30, 10), (5, 25)), "reflect"), 0.05, 0.05),
        (lambda a: a if len(a) < 40 else a[8:-8, 8:-8], 0.05, 0.3),
        (
            lambda a: ndimage.zoom(
                a, 130 / 110 if len(a) > 40 else 37 / 31, grid_mode=True, mode="nearest"
            ),
            0.05 * 110 / 130,
            0.3,
        ),
    ],
)
def test_the_answer_does_not_depend_on_how_the_lens_was_cut_out(change, scale, tolerance):
    image = mock(log_variance=-3, beta=5)
    other = CCDData(
        1e5 * change(image.data),
        unit="adu",
        uncertainty=StdDevUncertainty(1e5 * change(image.uncertainty.array)),
        psf=change(image.psf),
    )
    first, second = network(image), network(other, pixel_scale=scale)
    assert moments(second.arrays["grid"])[0] == pytest.approx(
        moments(first.arrays["grid"])[0], abs=tolerance
    )
    assert np.median(second.draws["einstein_radius"]) == pytest.approx(
        np.median(first.draws["einstein_radius"]), rel=0.02
    )


@pytest.mark.parametrize("image", [mock(arcs=0), np.random.default_rng(0).normal(size=(110, 110))])
def test_an_image_with_no_arcs_is_flagged(image):
    assert "lens.no_arcs" in network(image, pixel_scale=0.05).flags


def test_another_scale_is_refused_with_the_way_to_train_for_it():
    with pytest.raises(
        astrobnn.InputError, match=r"astrobnn train --task lens --set resolution=0\.1"
    ):
        network(mock(), pixel_scale=0.1)
    with pytest.raises(astrobnn.InputError, match=r"trained for pixels of 0\.05"):
        network(mock(), pixel_scale=0.1, resolution=0.1)


def test_priors_shape_the_draws_and_leave_the_grid(tmp_path):
    flat = network(mock())
    network(mock(), priors={"beta": 4.2, "log_variance": tfd.Normal(-3.0, 0.05)}).write(
        tmp_path / "p.fits"
    )
    shaped = astrobnn.Posterior.read(tmp_path / "p.fits")
    assert set(shaped.draws["beta"]) == {4.2} and shaped.draws[
        "log_variance"
    ].std() == pytest.approx(0.05, rel=0.15)
    assert np.array_equal(shaped.arrays["grid"], flat.arrays["grid"])


def gaussian_lenses(centres, width=0.2):
    template, (u, v), rng = network(mock()), cell_centres(), np.random.default_rng(0)
    for a, b in centres:
        grid = stats.norm.pdf(u, a, width) * stats.norm.pdf(v, b, width)
        yield replace(
            template,
            draws={"log_variance": rng.normal(a, width, 1000)},
            flags=frozenset(),
            source={"grid": grid / grid.sum()}.copy,
        )


def test_populations_match_the_closed_forms_for_gaussians():
    centres = np.random.default_rng(1).normal((-3.5, 5.5), (0.2, 0.6), (36, 2))
    lenses = list(gaussian_lenses(centres))
    product, mean, hierarchy = (
        lens.population(lenses),
        lens.average(lenses),
        lens.population(lenses, scatter=True),
    )
    assert (product.draws["beta"].mean(), product.draws["beta"].std()) == pytest.approx(
        (centres[:, 1].mean(), 0.2 / 6), abs=0.006
    )
    assert mean.draws["beta"].std() == pytest.approx(np.hypot(centres[:, 1].std(), 0.2), rel=0.05)
    assert np.median(hierarchy.draws["beta_scatter"]) == pytest.approx(
        np.sqrt(centres[:, 1].var() - 0.04), rel=0.15
    )
    assert hierarchy.draws["beta"].std() == pytest.approx(centres[:, 1].std() / 6, rel=0.25)
    assert np.median(hierarchy.draws["log_variance_scatter"]) < 0.15 and not hierarchy.flags
    assert lens.plot_joint(product).axes[0].get_ylabel() == r"$\beta$"
    assert lens.plot_spectrum(hierarchy).axes[0].get_yscale() == "log"


def test_a_trend_matches_least_squares():
    x = np.linspace(0, 1, 12)
    fit = lens.trend(gaussian_lenses(np.column_stack([x - 4, 5 + 0 * x])), x)
    assert (fit.draws["slope"].mean(), fit.draws["slope"].std()) == pytest.approx(
        (1, 0.2 / x.std() / 12**0.5), abs=0.02
    )
    assert lens.plot_trend(fit).axes[0].get_ylabel() == "log_variance"


def test_a_population_says_what_it_left_out_or_doubts():
    lenses = astrobnn.fit_many([mock(), None, mock(arcs=0)], "lens", refine=False)
    with pytest.warns(astrobnn.AstrobnnWarning, match="1 failed"):
        assert lens.population(lenses).flags == {"lens.flagged_members"}
    with pytest.raises(astrobnn.InputError, match="single lenses"):
        lens.population([])


@pytest.mark.parametrize("combine", [lens.population, lens.average])
def test_a_stored_population_is_not_taken_for_a_lens(combine, tmp_path):
    lenses = list(gaussian_lenses([(-3.5, 5.5), (-3.4, 5.0)]))
    combine(lenses).write(tmp_path / "all.fits")
    with pytest.raises(astrobnn.InputError, match="single lenses"):
        lens.population([*lenses, astrobnn.Posterior.read(tmp_path / "all.fits")])


@needs_data
def test_slacs_einstein_radii_match_the_published_models():
    models = Table.read(DATA / "tables" / "slacs_models.csv")
    found = astrobnn.summarize(
        astrobnn.fit_many(
            [DATA / "slacs" / f"{name}.fits" for name in models["name"]], "lens", refine=False
        )
    )
    assert np.sum(np.abs(found["einstein_radius"].value / models["theta_E"] - 1) < 0.1) >= 20
    assert np.sum(found["flags"] != "") <= 4


def test_the_training_score_is_proper():
    # Averaged over truths from the prior, no density can score better than the prior itself.
    from astrobnn.plugins.lens.recipe import EXTRAS, PolarRecipe

    truths = np.column_stack([axis.ravel() for axis in cell_centres(25)])
    batch = {
        "truth": truths,
        "radius": np.zeros(625),
        "kind": np.ones((625, 2)),
        "smooth": np.zeros((625, 5)),
    }
    edges = np.zeros(3 * 35 + EXTRAS)
    edges[[75, 101]] = 3  # the sixth Legendre polynomials, which rise at the edges
    found = PolarRecipe().loss(np.tile(edges, (625, 1)), batch)["log_score"]
    assert np.mean(np.exp(found)) <= 1.001 and np.mean(found) < 0

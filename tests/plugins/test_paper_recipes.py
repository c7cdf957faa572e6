import jax
import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial import distance

import astrobnn
from astrobnn.plugins.lens import Lens
from astrobnn.plugins.lens.fagin import FaginRecipe, binomial_labels
from astrobnn.plugins.lsbg import Lsbg, tanoglidis


def test_the_tanoglidis_recipe_trains_and_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(tanoglidis, "PASSES", 8)
    path = astrobnn.train("lsbg", tmp_path / "m.zip", recipe="tanoglidis2022", steps=8, batch=8)
    mock, _ = next(Lsbg(ranges="tanoglidis2022").simulate(np.random.default_rng(0), 1))
    draws = astrobnn.fit(mock, model=path, refine=False, mask_neighbors=False).draws
    # Hardly trained, it gives the middle and the spread of the paper's ranges.
    assert (draws["r_eff"].mean(), draws["r_eff"].std()) == pytest.approx((4.25, 1.0), abs=0.4)
    assert set(draws["x_0"]) == {31}


def test_the_fagin_network_has_the_papers_size():
    network = FaginRecipe().build(Lens(), 0)
    assert sum(np.prod(w.shape) for w in network.trainable_weights) == pytest.approx(
        5_735_456, rel=0.15
    )


def test_fagin_labels_hold_the_truth_and_have_binomial_widths():
    labels = binomial_labels(np.tile([[0.995, 0.005]], (2000, 1)), np.random.default_rng(0))
    assert (labels[:, 0, 99] > 0).all() and (labels[:, 1, 0] > 0).all()
    assert np.count_nonzero(labels, axis=2).mean() == pytest.approx(1 + 90 * 0.2, rel=0.02)


def test_the_fagin_loss_matches_scipy():
    rng = np.random.default_rng(0)
    outputs, position = rng.normal(size=(1, 200)), np.array([[0.3, 0.6]])
    labels, found = binomial_labels(position, rng), special.softmax(outputs.reshape(2, 100), 1)
    expected = sum(
        0.975 * distance.jensenshannon(p, q) ** 2 + 0.025 * stats.entropy(p)
        for p, q in zip(found, labels[0], strict=True)
    )
    loss = FaginRecipe().loss(jax.numpy.asarray(outputs), {"labels": labels, "position": position})[
        "loss"
    ]
    assert float(loss[0]) == pytest.approx(expected, rel=1e-4)

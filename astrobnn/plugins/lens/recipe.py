"""The default lens recipe: a joint density on a grid, from three source families."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Priors
from astrobnn.errors import InputError
from astrobnn.flags import declare
from astrobnn.images.observation import Observation
from astrobnn.networks.recipe import Arrays, Recipe
from astrobnn.plugins.lens.features import ANGLES, features
from astrobnn.plugins.lens.field import RANGES, SIZE
from astrobnn.plugins.lens.grid import CELLS, cell_centres, draw_from_grid, moments
from astrobnn.plugins.lens.simulator import simulate

NO_ARCS = declare(
    "lens.no_arcs",
    "No lensed arcs are seen, so the posterior says nothing of the mass or of substructure. "
    "Check the image.",
)
DISAGREEMENT = declare(
    "lens.members_disagree",
    "The answer depends on the family of sources that a member was trained on. "
    "See the members in the diagnostics.",
)
#: Members disagree if their means differ by this many of the ensemble's standard deviations.
FARTHEST = 1.0

#: The Einstein radii in training, in arcsec.
RADII = 0.75, 2.6
MEMBERS = ("analytic", "real", "both")
#: Each member's log density is a polynomial of this degree in the two parameters.
DEGREE = 7
_used = np.flatnonzero(np.add.outer(*2 * [np.arange(DEGREE + 1)]) <= DEGREE)[1:]
#: After the members come: the log Einstein radius and its log error, the logits for "has arcs"
#: and "the source is real", and the smooth lens's properties, which only help the trunk to learn.
EXTRAS = 9


class LensOptions(Protocol):
    """What a recipe reads of the lens task, whose module imports the recipes."""

    @property
    def resolution(self) -> float: ...
    @property
    def sources(self) -> str | None: ...
    @property
    def psfs(self) -> str | None: ...


def polynomials(log_variance: Any, beta: Any) -> np.ndarray:
    """Legendre products over the training ranges."""
    u, v = (
        2 * (value - low) / (high - low) - 1
        for value, (low, high) in zip((log_variance, beta), RANGES.values(), strict=True)
    )
    return legendre.legvander2d(u, v, (DEGREE, DEGREE))[..., _used].astype(np.float32)


@cache
def _basis() -> np.ndarray:
    return polynomials(*(axis.ravel() for axis in cell_centres())).T.astype(float)


@dataclass(frozen=True)
class PolarRecipe(Recipe[LensOptions]):
    """Three Flipout heads on one trunk, trained with the log score."""

    steps: int = 21_000
    batch: int = 64
    learning_rate: float = 3e-3
    reuse: int = 4

    def build(self, task: LensOptions, seed: int) -> Any:
        """The network."""
        from astrobnn.plugins.lens.network import polar_network

        return polar_network(seed, [len(_used)] * len(MEMBERS) + [EXTRAS])

    def examples(self, task: LensOptions, rng: np.random.Generator, count: int) -> Arrays:
        """Mocks, a few of them without arcs."""
        rows = []
        for mock in simulate(
            rng, count, task.sources, task.psfs, task.resolution, without_arcs=0.03
        ):
            p = mock.truth
            # The centre is as uncertain as the one that is measured on a real image.
            x, y = rng.normal(
                np.array([p["light_x"], p["light_y"]]) / task.resolution + (SIZE - 1) / 2, 0.1
            )
            smooth = [
                (p["q"] - 0.75) / 0.15,
                (p["slope"] - 2.05) / 0.2,
                np.log(p["source_r"] / 0.16) / 0.6,
                (np.hypot(p["source_x"], p["source_y"]) - 0.25) / 0.09,
                (p["gamma"] - 0.06) / 0.035,
            ]
            rows.append(
                features(mock.image, mock.error, mock.mask, mock.psf, x, y, task.resolution)
                | {"truth": np.array([p[name] for name in RANGES], np.float32)}
                | {"radius": np.float32(np.log(p["einstein_radius"] / 1.5))}
                | {"kind": np.array([p["arcs"] > 0, p["real"]], np.float32)}
                | {"smooth": np.array(smooth, np.float32)}
            )
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def augment(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        """A turn by any number of columns, and perhaps a flip."""
        turned = np.roll(batch["polar"], rng.integers(len(ANGLES)), axis=2)
        return batch | {"polar": turned[:, :, :: rng.choice([-1, 1])]}

    def loss(self, outputs: Any, batch: Arrays) -> Arrays:
        """The log score of each member on its own family, and the auxiliary losses."""
        import jax
        import jax.numpy as jnp

        members, extras = outputs[:, :-EXTRAS].reshape(-1, 3, len(_used)), outputs[:, -EXTRAS:]
        # The truth is scored at the centre of its cell, where the density is also normalised.
        # Anywhere else, a polynomial could win by rising between the centres.
        grid, (low, high) = (
            [axis.ravel() for axis in cell_centres()],
            np.transpose(list(RANGES.values())),
        )
        row, column = (
            jnp.clip((batch["truth"] - low) / (high - low) * CELLS, 0, CELLS - 1).astype(int).T
        )
        logits = members @ _basis().astype("f4")
        surprise = jax.nn.logsumexp(logits, -1) - jnp.log(CELLS**2)
        surprise -= jnp.take_along_axis(logits, (row * CELLS + column)[:, None, None], -1)[..., 0]
        arcs, real = batch["kind"].T
        share = jnp.stack([1 - real, real, jnp.ones_like(real)], -1) / 2
        log_error = extras[:, 1] - 2
        radius = ((0.3 * extras[:, 0] - batch["radius"]) / jnp.exp(log_error)) ** 2
        radius = 3 * jnp.log1p(radius / 5) + log_error  # Student's t, 5 degrees of freedom
        kinds = jax.nn.softplus(extras[:, 2:4]) - batch["kind"] * extras[:, 2:4]
        smooth = jnp.sum((extras[:, 4:] - batch["smooth"]) ** 2, -1) / 2
        helpers = 0.15 * radius + 0.15 * smooth + 0.3 * kinds[:, 1]
        mean = jax.nn.softmax(logits[:, 2]) @ np.transpose(grid)
        squares = ((mean - batch["truth"]) / (high - low)) ** 2
        return {
            "loss": jnp.sum(share * surprise, -1) + arcs * helpers + 0.5 * kinds[:, 0],
            "log_score": -surprise[:, 2],
            "mse_log_variance": squares[:, 0],
            "mse_beta": squares[:, 1],
        }

    def encode(self, task: LensOptions, observation: Observation) -> Arrays:
        """The eight flips and quarter turns."""
        assert observation.position is not None and observation.psf is not None
        if not np.isclose(observation.pixel_scale or 0, task.resolution, rtol=0.02):
            raise InputError(
                f"this model was trained for pixels of {task.resolution} arcsec. "
                "Pass that as resolution="
            )
        arrays = observation.data, observation.sigma, observation.mask, observation.psf.samples
        inputs = features(*arrays, *observation.position, task.resolution)
        turns = [np.roll(inputs["polar"], turn * len(ANGLES) // 4, axis=1) for turn in range(4)]
        views = [view[:, ::step] for view in turns for step in (1, -1)]
        return {"polar": np.array(views), "conditions": np.tile(inputs["conditions"], (8, 1))}

    def decode(
        self,
        task: LensOptions,
        outputs: np.ndarray,
        encoded: Arrays,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """The ensemble. Half is the member that saw both families, and half is shared between
        the other two by the odds that the source is of their family.
        """
        extras = outputs[:, -EXTRAS:]
        arcs, real = special.expit(extras[:, 2:4].mean(0))
        logits = outputs[:, :-EXTRAS].reshape(-1, len(MEMBERS), len(_used)) @ _basis()
        grids = special.softmax(logits, -1).reshape(-1, len(MEMBERS), CELLS, CELLS)
        shares = np.array([1 - real, real, 1]) / 2 if task.sources else np.array([0.5, 0, 0.5])
        members = grids.mean(0)
        grid = np.tensordot(shares, members, 1)

        (means, variances), (_, total) = moments(members), moments(grid)
        aleatoric = shares @ moments(grids)[1].mean(0) / total
        apart = np.ptp(means[shares > 0], axis=0) / np.sqrt(total)
        # The radius's error is Student's t, as in the loss.
        log_radius = 0.3 * extras[:, 0].mean() + np.exp(extras[:, 1].mean() - 2) * rng.standard_t(
            5, draws
        )
        values = draw_from_grid(grid, priors, draws, rng) | {
            "einstein_radius": 1.5 * np.exp(log_radius)
        }
        report = {
            member: {
                name: [mean, variance**0.5]
                for name, mean, variance in zip(RANGES, *pair, strict=True)
            }
            | {"weight": share}
            for member, share, *pair in zip(MEMBERS, shares, means, variances, strict=True)
            if share > 0
        }
        doubts = ([NO_ARCS] if arcs < 0.5 else []) + (
            [DISAGREEMENT] if apart.max() > FARTHEST else []
        )
        return Estimate(values, arrays={"grid": grid}).adding(
            doubts,
            members=report,
            arc_probability=arcs,
            aleatoric_share=aleatoric.mean(),
            epistemic_share=1 - aleatoric.mean(),
        )

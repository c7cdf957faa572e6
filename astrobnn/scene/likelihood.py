"""The Gaussian or Poisson likelihood of a scene."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from astrobnn.contract.estimate import BandFit, Estimate
from astrobnn.contract.likelihood import Anchor, Block, Likelihood, Modes
from astrobnn.contract.parameters import Key, Values
from astrobnn.contract.scene import Component, Focus, Noise, Scene
from astrobnn.images.observation import Observation
from astrobnn.scene.band import DETAILS, BinnedBand
from astrobnn.scene.modes import ModeTable, offsets, sky_colours, structure_name
from astrobnn.scene.noise import BinNoise
from astrobnn.scene.sky import SkyFields

#: The longest side for the quickest of the `DETAILS`.
SMALL = 128
#: The coarse model may differ from the exact one by this share before a finer one is used.
COARSEST = 0.025
#: With fewer photons than this in a pixel, counts are far from Gaussian and are taken as they are.
SPARSE = 1.0
#: The sky's structure is reported smoothed by this share of the image's side. What is finer stays
#: in the residual, where it can be judged.
SHOWN_SKY = 1 / 20


@dataclass(frozen=True, eq=False)
class SceneLikelihood(Likelihood):
    """A scene and an image, with all bands' bins in one vector of data."""

    observation: Observation
    scene: Scene
    noise: Noise
    anchor: Anchor
    #: If false, this is a quick stand-in for a first fit. It renders coarsely, trusts the stated
    #: errors, keeps fields at their anchor and needs no amplitudes there.
    exact: bool = True
    #: The index into `DETAILS`.
    level: int = 0
    #: Where to bin most finely, if not on the objects. Costs compare only between equal bins.
    binned_on: tuple[Focus, ...] = ()

    def moved(self, anchor: Anchor) -> SceneLikelihood:
        """The system about another anchor, as finely rendered as that needs."""
        large = max(max(band.data.shape) for band in self.observation.bands) > SMALL
        result = replace(self, anchor=anchor, level=max(self.level, large))
        while (
            self.exact
            and result.level + 1 < len(DETAILS)
            and max(binned.coarseness for binned in result.bands) > COARSEST
        ):
            result = replace(result, level=result.level + 1)
        return result

    @cached_property
    def bands(self) -> list[BinnedBand]:
        """Each band, in bins."""
        common = self.scene, self.anchor, DETAILS[self.level], self.exact
        return [
            BinnedBand(band, *common, self._measured(band), self.binned_on)
            for band in self.observation.bands
        ]

    def _measured(self, band: Observation) -> bool:
        sparse = band.gain and band.gain * np.mean(band.data, where=~band.mask) < SPARSE
        return self.noise.measured and not sparse

    @cached_property
    def _places(self) -> dict[BinnedBand, slice]:
        """Where each band is in the data."""
        size = DETAILS[self.level].bins ** 2
        return {binned: slice(i * size, (i + 1) * size) for i, binned in enumerate(self.bands)}

    @cached_property
    def _noises(self) -> dict[BinnedBand, BinNoise]:
        """The bands whose noise is measured."""
        return {binned: BinNoise(binned) for binned in self.bands if self.exact and binned.sloping}

    @cached_property
    def _factors(self) -> dict[BinnedBand, Any]:
        """Each bin's variance over its stated one."""
        if not self.exact:
            return {b: 1 + b.weight * (self.noise.uneven * b.seen_light) ** 2 for b in self.bands}
        measured = {b: noise.factor(self.anchor.strengths) for b, noise in self._noises.items()}
        return dict.fromkeys(self.bands, 1.0) | measured

    @cached_property
    def _roots(self) -> dict[BinnedBand, np.ndarray]:
        """The inverse of each bin's error."""
        return {binned: np.sqrt(binned.weight / factor) for binned, factor in self._factors.items()}

    @cached_property
    def _table(self) -> ModeTable:
        table = ModeTable(self.bands, list(self._roots.values()))
        for component in self.scene:
            if self.exact and component.field.variances:
                table.add_field(component)
        for binned in self.bands:
            if self.exact and self.noise.psf_error and binned.band.psf:
                table.add_psf_errors(binned, self.noise.psf_error)
            follows = binned is not self.bands[0] or not binned.band.informs_shape
            if self.exact and self.noise.measured and follows:
                table.add_misregistration(binned)
        for binned in self.bands:
            if binned.sloping:
                table.add_slope(binned)
        if self._noises:
            table.add_structure(list(self._noises), self.noise)
        return table

    @cached_property
    def modes(self) -> Modes:
        """The components' fields, each band's distortions, and its sky's slope and structure."""
        return self._table.finished()

    @cached_property
    def _binned_data(self) -> np.ndarray:
        return np.concatenate([binned.data * root for binned, root in self._roots.items()])

    @cached_property
    def data(self) -> np.ndarray:
        """The bins. The design has the anchor's modes in it, so their share is added back here."""
        data = self._binned_data
        for name, (where, mean) in self.modes.owners.items():
            if name in self.anchor.modes:
                data = data + (self.anchor.modes[name] - mean) @ self.modes.columns[where]
        return data

    @cached_property
    def amplitudes(self) -> tuple[str, ...]:
        """Each component's, band after band."""
        pairs = itertools.product(self.observation.bands, self.scene)
        return tuple(dict.fromkeys(component.amplitude_in(band.band) for band, component in pairs))

    def design(self, shapes: Values, shifts: np.ndarray | None = None) -> list[Block]:
        """Each component in each band."""
        return list(self.design_of(self.scene, shapes, shifts).values())

    def design_of(
        self, scene: Scene, shapes: Values, shifts: np.ndarray | None = None
    ) -> dict[str, Block]:
        """The same for a part of the scene, by the names of its amplitudes."""
        blocks: dict[str, Block] = {}
        for (binned, place), component in itertools.product(self._places.items(), scene):
            rows = self._render(binned, component, shapes, shifts) * self._roots[binned]
            name = component.amplitude_in(binned.band.band)
            blocks[name] = Block(place, rows + blocks[name].rows if name in blocks else rows)
        return blocks

    def _render(
        self, binned: BinnedBand, component: Component, shapes: Values, shifts: np.ndarray | None
    ) -> np.ndarray:
        if shifts is None or not (self.exact and component.field.variances):
            return binned.render(component, shapes)
        owners, names = (
            self.modes.owners,
            (component.name, component.departures_in(binned.band.band)),
        )
        own = np.sum([shifts[:, owners[name][0]] for name in names if name in owners], 0)
        return binned.render_shifted(component, shapes, own)

    def images_of(self, component: Component, values: Values) -> list[Block]:
        """One more component, which is not in the scene, in each band."""
        return [
            Block(place, binned.render(component, values) * self._roots[binned])
            for binned, place in self._places.items()
        ]

    def mode_images(self, component: Component) -> np.ndarray:
        """What a unit of each of a component's modes adds to the data, for unit amplitudes."""
        return np.hstack([b.mode_images(component) * root for b, root in self._roots.items()])

    @property
    def gaussian(self) -> bool:
        """Whether no band holds Poisson counts."""
        return not (self.exact and any(band.gain for band in self.observation.bands))

    def excess_chi2(self, models: np.ndarray) -> np.ndarray:
        """The Poisson deviance less the Gaussian chi², as far as the noise is that of counts."""
        total = np.zeros(len(models))
        for binned, place in self._places.items():
            if gain := binned.band.gain:
                root, used = self._roots[binned], binned.weight > 0
                residual = (self._binned_data[place] - models[:, place])[:, used] / root[used]
                counts = binned.counts[used]
                expected = np.maximum(counts - gain * binned.pixels[used] * residual, 1e-10)
                excess = 2 * special.kl_div(counts, expected) - binned.weight[used] * residual**2
                total += excess @ np.broadcast_to(self._factors[binned], used.shape)[used] ** -1.0
        return total

    def measure_noise(self, residual: np.ndarray, leverage: np.ndarray) -> dict[str, float]:
        """The strengths of each band's `BinNoise`."""
        found: dict[str, float] = {}
        for binned, noise in self._noises.items():
            found |= noise.measure(residual[self._places[binned]], leverage[self._places[binned]])
        return found

    def noise_change(self, strengths: Mapping[str, float]) -> float:
        """The change of the errors, on average over the sky or over the light."""
        changes = [0.0]
        for binned, noise in self._noises.items():
            change = np.abs(np.log(noise.factor(strengths) / self._factors[binned])) / 2
            light = binned.light * binned.pixels
            changes += [float(change.mean()), float(change @ light / (light.sum() or 1))]
        return max(changes)

    def report(self, draws: Values, best: Anchor, coefficients: np.ndarray) -> Estimate:
        """The best model, and what was measured of the noise."""
        fits = {b.band.band: self._band_fit(b, best, coefficients) for b in self.bands}
        diagnostics = {
            Key(name, band=b.band.band).column: value
            for b in self._noises
            for name, value in self._noise_report(b, best.strengths, fits[b.band.band]).items()
        }
        for binned, where in self._table.shifts.items():
            diagnostics[Key("shift", band=binned.band.band).column] = coefficients[where]
        return Estimate(draws, diagnostics, fits=fits)

    def _band_fit(self, binned: BinnedBand, best: Anchor, coefficients: np.ndarray) -> BandFit:
        images, blank = binned.images(best), np.zeros(binned.band.data.shape)
        model = sum(images.values(), blank)
        target, others = (
            sum((images[c] for c in part), blank) for part in (binned.own, binned.neighbours)
        )
        for band, where, changes in self._table.distortions:
            if band is binned:
                model = model + np.tensordot(coefficients[where], changes(False), 1)
        if binned not in self._noises:
            return BandFit(model, target, neighbors=others)
        y, x = np.ogrid[: target.shape[0], : target.shape[1]]
        slope = np.tensordot(coefficients[self._table.slopes[binned]], offsets(binned, x, y), 1)
        where, modes = self._table.structures[binned]
        structure = binned.bins.smoothed(coefficients[where] @ modes, SHOWN_SKY * max(target.shape))
        scale = self._noises[binned].strengths(self.anchor.strengths)[0] ** 0.5
        return BandFit(model + slope, target, float(scale), slope, structure, others)

    def _noise_report(
        self, binned: BinnedBand, strengths: Mapping[str, float], fit: BandFit
    ) -> dict[str, Any]:
        name = binned.band.band
        lengths = SkyFields.on(binned.bins).lengths
        own = np.array([strengths.get(structure_name(length, name), 0) for length in lengths])
        common = np.array([strengths.get(structure_name(length, ""), 0) for length in lengths])
        sharing = list(self._noises)
        common *= sky_colours(sharing)[sharing.index(binned)] ** 2 if name and common.any() else 0
        rms = dict(zip((f"{n:g} pix" for n in lengths), np.sqrt(own + common), strict=True))
        report = {
            "noise_correlated": bool(own.any()),
            "sky_structure": rms | {"slope": np.std(fit.sky_slope)} if own.any() else {},
        }
        if common.any():
            # Each field counts by its power in a patch of the target's size.
            power = np.minimum(lengths, binned.focus.reach / binned.band.pixel_size) ** 2
            report["band_correlation"] = common @ power / ((own + common) @ power)
        return report

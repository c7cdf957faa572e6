"""The modes of a whole image: its components' fields, its PSF's errors, and its uneven sky."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from astrobnn.contract.likelihood import Modes
from astrobnn.contract.parameters import Key
from astrobnn.contract.scene import Component, Noise, Scene, Variance
from astrobnn.scene.band import BinnedBand
from astrobnn.scene.distortions import Distortions, psf_priors, star_variances
from astrobnn.scene.profiles import Point
from astrobnn.scene.sky import SkyFields

#: The prior on the sky's slope, in ranges of the image across its side. It is as good as free.
STEEPEST = 3.0
#: The share of the sky's structure that bands are expected to have in common. Faint sources are
#: in every band, though with colours of their own.
SHARED = 0.7
#: While the sky's structure is measured, each bin's error grows by this share of its light.
UNEVEN = 0.3
#: Any light within so many half-light radii of the target counts as its own there.
NEAR = 3
#: Bands are expected to be out of register by this share of a pixel along each axis, as a survey's
#: coadds are. That belief is worth so many well-measured modes, so the data easily overrule it.
SHIFT, SHIFT_FIRMNESS = 0.1, 0.5

#: Makes the images of some modes: in bins if its argument is true, and otherwise in pixels.
Images = Callable[[bool], np.ndarray]


@dataclass(eq=False)
class ModeTable:
    """Collects modes, each a set of images on the bins of one or more bands."""

    bands: Sequence[BinnedBand]
    #: The errors of each band's bins, as inverses.
    roots: Sequence[np.ndarray]
    count: int = 0
    variances: list[Variance] = field(default_factory=list)
    owners: dict[str, tuple[slice, np.ndarray]] = field(default_factory=dict)
    signals: dict[str, float] = field(default_factory=dict)
    #: For each band, the modes that make its sky's slope, and its structure with their images.
    slopes: dict[BinnedBand, slice] = field(default_factory=dict)
    structures: dict[BinnedBand, tuple[slice, np.ndarray]] = field(default_factory=dict)
    #: The modes that distort a band, with what makes their images; and those that shift it.
    distortions: list[tuple[BinnedBand, slice, Images]] = field(default_factory=list)
    shifts: dict[BinnedBand, slice] = field(default_factory=dict)
    _images: list[tuple[slice, Mapping[BinnedBand, np.ndarray]]] = field(default_factory=list)

    def _add(self, images: Mapping[BinnedBand, np.ndarray], *variances: Variance) -> slice:
        where = slice(self.count, self.count + len(next(iter(images.values()))))
        self.variances += [replace(v, first=v.first + where.start) for v in variances]
        self._images.append((where, images))
        self.count = where.stop
        return where

    def add_field(self, component: Component) -> None:
        """A component's field, which all bands share."""
        images = {
            b: b.amplitude(component) * b.mode_images(component).astype(float) for b in self.bands
        }
        variances = [
            replace(v, name=Key(v.name, component.name).column) for v in component.field.variances
        ]
        self.owners[component.name] = self._add(images, *variances), component.field.mean
        if len(self.bands) > 1 and component.field.departures:
            self._add_departures(component, images)
        parts = (component,) if component.neighbor else self.bands[0].own
        signal = float(np.sqrt(self._powers(parts).sum()))
        self.signals |= {name: signal for name in self.owners if name not in self.signals}

    def _powers(self, components: Scene) -> np.ndarray:
        """The squared signal-to-noise ratio of some components, in each band."""
        pairs = zip(self.bands, self.roots, strict=True)
        return np.array(
            [np.sum((binned.light_of(components) * root) ** 2) for binned, root in pairs]
        )

    def _add_departures(
        self, component: Component, images: Mapping[BinnedBand, np.ndarray]
    ) -> None:
        """Each band's departures from a field, whose weighted mean over the bands is zero."""
        first, zero = self.count, np.zeros(component.field.mean.size)
        for binned in self.bands:
            name = component.departures_in(binned.band.band)
            self.owners[name] = self._add({binned: images[binned]}), zero
        weights = self._powers((component,)) + 1
        centring = np.eye(len(weights)) - weights / weights.sum()
        for term in component.field.departures:
            shape = np.zeros((zero.size, zero.size))
            shape[term.modes, term.modes] = term.shape
            name = Key(term.name, component.departures_in("")).column
            between = np.kron(centring @ centring.T, shape)
            self.variances.append(replace(term, name=name, first=first, shape=between))

    def add_psf_errors(self, binned: BinnedBand, error: float) -> None:
        """The errors of a band's PSF, which differ between the target and the stars beside it.

        A bright star's image is often distorted, and must not be taken for the target's PSF. A
        neighbouring galaxy needs none, as its own shape takes them up.
        """
        psf, band = binned.band.psf, binned.band.band
        assert psf is not None
        own = Variance.fixed(Key("psf", band=band).column, 0, psf_priors(psf, error))
        if binned.own:
            self._add_distortion(binned, Distortions(binned, binned.own).of_psf, own)
        if stars := tuple(c for c in binned.neighbours if isinstance(c.profile, Point)):
            terms = [
                replace(term, name=Key(term.name, "stars", band).column)
                for term in star_variances(psf, error)
            ]
            self._add_distortion(binned, Distortions(binned, stars).of_psf, *terms)

    def add_misregistration(self, binned: BinnedBand) -> None:
        """A shift of a whole band, against the one that positions refer to."""
        name = Key("shift", "image", binned.band.band).column
        typical = (SHIFT * max(binned.band.pixel_size, 1)) ** 2
        variance = Variance(name, 0, np.eye(2), typical, SHIFT_FIRMNESS)
        moving = Distortions(binned, (*binned.own, *binned.neighbours))
        self.shifts[binned] = self._add_distortion(binned, moving.of_position, variance)

    def _add_distortion(self, binned: BinnedBand, images: Images, *variances: Variance) -> slice:
        where = self._add({binned: images(True).reshape(-1, binned.bins.area.size)}, *variances)
        self.distortions.append((binned, where, images))
        return where

    def add_slope(self, binned: BinnedBand) -> None:
        """A slope along each axis, which is zero at the target."""
        width = STEEPEST * np.ptp(binned.data[binned.weight > 0]) / max(binned.band.data.shape)
        variance = Variance.fixed(Key("slope", "sky", binned.band.band).column, 0, [width] * 2)
        self.slopes[binned] = self._add({binned: offsets(binned, *binned.bins.centres)}, variance)

    def add_structure(self, bands: Sequence[BinnedBand], noise: Noise) -> None:
        """Random fields for each band. Bands with the same bins have some in common too."""
        if not all(_same_bins(binned, bands[0]) for binned in bands):
            for binned in bands:
                self.add_structure([binned], noise)
            return
        fields, first = SkyFields.on(bands[0].bins), self.count
        terms = list(zip(fields.lengths, fields.covariances, fields.granted, strict=True))
        common = SHARED if len(bands) > 1 else 0

        def variances(band: str, start: int, mix: np.ndarray, share: float) -> list[Variance]:
            return [
                Variance(
                    structure_name(length, band),
                    start,
                    np.kron(mix, shape) if mix.size > 1 else shape,
                    granted=share * granted,
                    background=True,
                    optional=not noise.crowded,
                )
                for length, shape, granted in terms
            ]

        for binned in bands:
            images = fields.modes if noise.known_level else _zero_at_target(fields.modes, binned)
            own = variances(binned.band.band, 0, np.ones(1), 1 - common)
            self.structures[binned] = self._add({binned: images}, *own), images
        if common:
            colours = sky_colours(bands)
            self.variances += variances("", first, np.outer(colours, colours), common)

    def finished(self) -> Modes:
        """The modes, in units of the errors."""
        size, count = self.roots[0].size, len(self.bands)
        columns, stretches = np.zeros((self.count, count * size)), []
        for i, (binned, root) in enumerate(zip(self.bands, self.roots, strict=True)):
            place = slice(i * size, (i + 1) * size)
            own = [(where, images[binned]) for where, images in self._images if binned in images]
            for where, images in own:
                np.multiply(images, root, out=columns[where, place])
            stretches.append((place, np.r_[(slice(0), *(where for where, _ in own))]))
        modes = Modes(columns, tuple(self.variances), self.owners, signals=self.signals)
        if self.structures:
            pairs = zip(self.bands, self.roots, strict=True)
            light = np.concatenate([_target_light(binned) * root for binned, root in pairs])
            modes = replace(modes, clearness=1 / np.hypot(1, UNEVEN * light))
        return replace(modes, stretches=tuple(stretches)) if count > 1 else modes


def structure_name(length: float, band: str) -> str:
    """The name of the strength of a band's field, or with no band of the one that they share."""
    return Key(f"{length:g} pix", "sky", band).column


def offsets(binned: BinnedBand, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Positions on a band, from the target."""
    x_0, y_0 = binned.band.from_first(binned.focus.x, binned.focus.y)
    return np.array(np.broadcast_arrays(x - x_0, y - y_0))


def sky_colours(bands: Sequence[BinnedBand]) -> np.ndarray:
    """The rms of each band's smooth residual, relative to that of the first."""
    modes = SkyFields.on(bands[0].bins).modes
    sizes = np.array(
        [linalg.norm(modes @ ((b.data - b.coarse) * b.pixels)) + 1e-300 for b in bands]
    )
    return sizes / sizes[0]


def _target_light(binned: BinnedBand) -> np.ndarray:
    """The model's light or, as that may be poor, the data's near the target if it is more."""
    distance = np.hypot(*offsets(binned, *binned.bins.centres)) * binned.band.pixel_size
    return np.maximum(binned.light, binned.seen_light * (distance < NEAR * binned.focus.reach))


def _same_bins(one: BinnedBand, other: BinnedBand) -> bool:
    tolerance = 0.5 / max(one.band.data.shape)
    return all(map(np.array_equal, one.bins.edges, other.bins.edges)) and np.allclose(
        one.band.to_first, other.band.to_first, atol=tolerance
    )


def _zero_at_target(modes: np.ndarray, binned: BinnedBand) -> np.ndarray:
    """The modes less their means over the target, which makes the flat sky the level there."""
    reach = max(2 * binned.focus.reach / binned.band.pixel_size, 4)
    distance2 = np.sum(offsets(binned, *binned.bins.centres) ** 2, 0)
    window = binned.bins.area * np.exp(-distance2 / (2 * reach**2))
    return modes - (modes @ window / (window.sum() or 1))[:, None]

"""The modes of a whole image: its components' fields, and the slope and structure of its sky."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from astrobnn.contract.likelihood import Modes
from astrobnn.contract.parameters import Key
from astrobnn.contract.scene import Component, Noise, Variance
from astrobnn.scene.band import BinnedBand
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


@dataclass(eq=False)
class ModeTable:
    """Collects modes, each a set of images on the bins of one or more bands."""

    bands: Sequence[BinnedBand]
    #: The errors of each band's bins, as inverses.
    roots: Sequence[np.ndarray]
    count: int = 0
    variances: list[Variance] = field(default_factory=list)
    owners: dict[str, tuple[slice, np.ndarray]] = field(default_factory=dict)
    #: For each band, the modes that make its sky's slope, and its structure with their images.
    slopes: dict[BinnedBand, slice] = field(default_factory=dict)
    structures: dict[BinnedBand, tuple[slice, np.ndarray]] = field(default_factory=dict)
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
        rows = [np.zeros((self.count, root.size)) for root in self.roots]
        for where, images in self._images:
            for binned, root, block in zip(self.bands, self.roots, rows, strict=True):
                if binned in images:
                    np.multiply(images[binned], root, out=block[where])
        columns = rows[0] if len(rows) == 1 else np.hstack(rows)
        if not self.structures:
            return Modes(columns, tuple(self.variances), self.owners)
        light = np.concatenate(
            [_target_light(b) * r for b, r in zip(self.bands, self.roots, strict=True)]
        )
        return Modes(columns, tuple(self.variances), self.owners, 1 / np.hypot(1, UNEVEN * light))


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

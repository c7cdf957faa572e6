"""What the user says about the images, which beats their headers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.images.psf import PSF, arcsec, as_psf
from astrobnn.images.psf_files import psf_model
from astrobnn.images.psf_models import Star, VaryingPSF

#: An image with less than this share of a PSF model's width or height is a stamp from its field.
WHOLE_FIELD = 0.5


@dataclass(frozen=True)
class Place:
    """Where an image lies on the field that a varying PSF describes."""

    shape: tuple[int, ...]
    #: The (x, y) of its first pixel, if it is known to be cut from a larger image.
    corner: tuple[int, int] | None = None

    def centre_on(self, model: VaryingPSF) -> tuple[float, float] | None:
        """The position of its centre, unless it is a stamp from nobody knows where."""
        height, width = self.shape
        if self.corner is None and np.any((width, height) < WHOLE_FIELD * np.array(model.span)):
            return None
        x, y = self.corner or (0, 0)
        return x + (width - 1) / 2, y + (height - 1) / 2


@dataclass(frozen=True, eq=False)
class Keywords:
    """The keywords that describe an image. See `astrobnn.fit`."""

    psf: Any = None
    psf_oversampling: Any = 1
    pixel_scale: Any = None
    zeropoint: Any = None
    gain: Any = None
    #: Whether each sample of an oversampled PSF already integrates a whole pixel of the image.
    psf_effective: Any = False
    #: Keywords of `astrobnn.read`, for images that are paths.
    planes: Mapping[str, Any] = field(default_factory=dict)
    #: What has been read and made from `psf` so far, which all images share.
    made: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, check in (("pixel_scale", arcsec), ("zeropoint", _number), ("gain", _positive)):
            value = getattr(self, name)
            if isinstance(value, Mapping):
                object.__setattr__(
                    self, name, {band: check(item, name) for band, item in value.items()}
                )
            elif value is not None:
                object.__setattr__(self, name, check(value, name))

    def of(self, band: str) -> Keywords:
        """The keywords for one band."""
        chosen = {}
        for name in (f.name for f in fields(self) if f.name not in ("made", "planes")):
            if isinstance(value := getattr(self, name), Mapping):
                if band not in value:
                    raise InputError(
                        f"{name} is given for the bands {list(value)}, "
                        f"and not for {band or 'this image'!r}"
                    )
                chosen[name] = value[band]
        return replace(self, **chosen) if chosen else self

    def psf_for(
        self, own: Any, band: str, scale: float | None, place: Place | None = None
    ) -> tuple[PSF | None, list[str]]:
        """The keyword's PSF, or else the image's own, at the image's centre; and any notes."""
        if self.psf is not None and band not in self.made:
            self.made[band] = psf_model(self.psf, band)
        model = psf_model(own, band) if self.psf is None else self.made[band]
        if isinstance(model, VaryingPSF):
            if centre := place and place.centre_on(model):
                return self._make(model.at(*centre), scale), []
            x, y = model.middle
            return self._make(model.at(x, y), scale), [
                f"The PSF varies over a larger field, and was taken at ({x:.0f}, {y:.0f}). For the "
                "object's own, cut the stamp with astrobnn.cutout, or use fit_catalog."
            ]
        if self.psf is None:
            return self._make(model, scale), []
        # Under distortion every stamp has its own scale, and four digits let them share PSFs.
        key = band, scale and float(f"{scale:.4g}")
        if key not in self.made:
            self.made[key] = self._make(model, key[1])
        return self.made[key], []

    def _make(self, psf: Any, scale: float | None) -> PSF | None:
        if isinstance(psf, Star):
            return psf.on(scale, self.psf_oversampling, self.psf_effective)
        return as_psf(psf, self.psf_oversampling, scale, self.psf_effective)

    def applied_to(self, observation: Observation) -> Observation:
        """One band that is already an `Observation`, with these keywords in place of its own."""
        refused = {
            **dict.fromkeys(self.planes, True),
            "gain": self.gain not in (None, observation.gain),
            "psf_oversampling": self.psf is None and self.psf_oversampling != 1,
            "psf_effective": self.psf is None and self.psf_effective,
        }
        if names := [name for name, is_given in refused.items() if is_given]:
            raise InputError(
                f"{', '.join(names)} cannot change an Observation, whose noise, mask and PSF are "
                "already made. Pass the image itself"
            )
        scale = self.pixel_scale or observation.pixel_scale
        zeropoint = observation.zeropoint if self.zeropoint is None else self.zeropoint
        place = Place(observation.data.shape)
        psf, notes = self.psf_for(observation.psf, observation.band, scale, place)
        return replace(
            observation,
            psf=psf,
            pixel_scale=scale,
            zeropoint=zeropoint,
            notes=(*observation.notes, *notes),
        )


def _number(value: Any, label: str) -> float:
    try:
        if np.isfinite(number := float(getattr(value, "value", value))):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"{label} is {value!r}. Give one finite number")


def _positive(value: Any, label: str) -> float:
    if (number := _number(value, label)) <= 0:
        raise InputError(f"{label} is {value!r}. Give a number above zero")
    return number

"""The images of a catalogue run, and the stamps that are cut from them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from astrobnn.errors import InputError
from astrobnn.images.coordinates import pixel_map
from astrobnn.images.files import open_image
from astrobnn.images.inputs import MAX_SIDE, MIN_SIDE
from astrobnn.images.observation import Observation
from astrobnn.images.planes import HDU
from astrobnn.images.stamps import Image, window
from astrobnn.running.job import Job


@dataclass(frozen=True, eq=False)
class Tile:
    """One field: a path or an image in memory for each band. A lone band has no name."""

    sources: Mapping[str, Any]
    #: Keywords of `astrobnn.read`, for paths.
    planes: Mapping[str, Any]
    psf: Any = None

    @classmethod
    def of(cls, image: Any, bands: Any, planes: Mapping[str, Any], psf: Any) -> Tile:
        """From what the user passed. Paths become absolute, as workers may start elsewhere."""
        if not isinstance(image, Mapping):
            image = dict.fromkeys(bands or [""], image)
        if missing := set(bands or ()) - image.keys():
            raise InputError(f"there is no image for the band {', '.join(missing)}")
        sources = {band: absolute(image[band]) for band in bands or image}
        planes = {key: absolute(value, True) for key, value in planes.items()}
        # An open file cannot be shared between threads or sent to a worker, so it is read now.
        held = [band for band, source in sources.items() if isinstance(source, HDU | fits.HDUList)]
        for band in held:
            with closing(_open(sources[band], band, planes)) as opened:
                sources[band] = opened.read()
        return cls(sources, {} if len(held) == len(sources) else planes, absolute(psf))

    @contextmanager
    def opened(self) -> Iterator[dict[str, Image]]:
        """Each band's image, unread."""
        with ExitStack() as stack:
            images = {}
            for band, source in self.sources.items():
                if isinstance(source, Path):
                    images[band] = stack.enter_context(closing(_open(source, band, self.planes)))
                elif self.planes:
                    raise InputError(
                        f"{', '.join(self.planes)} can only be used with the path of a file"
                    )
                else:
                    images[band] = Image.of(source)
            yield images


def _open(source: Any, band: str, planes: Mapping[str, Any]) -> Image:
    return open_image(source, **{"band": band or None, **planes}, label=bool(band))


def is_several(value: Any) -> bool:
    """Whether a value is a list with an item for each tile. An HDUList is one file."""
    return isinstance(value, list | tuple) and not isinstance(value, fits.HDUList)


def absolute(value: Any, if_file: bool = False) -> Any:
    """A path made absolute; anything else as it is."""
    if isinstance(value, Mapping):
        return {key: absolute(item) for key, item in value.items()}
    if isinstance(value, str | os.PathLike) and (not if_file or Path(value).expanduser().is_file()):
        return Path(value).expanduser().absolute()
    return value


def first_band(images: Mapping[str, Image], job: Job) -> Image:
    """The band to whose pixels positions refer."""
    return images.get(getattr(job.task, "reference_band", None) or "") or next(
        iter(images.values())
    )


def stamp_at(
    job: Job, images: Mapping[str, Image], x: float, y: float, side: int
) -> tuple[Observation, tuple[int, int]]:
    """The observation around a pixel of the first band, and the tile's (x, y) of its corner."""
    first, stamps = first_band(images, job), {}
    for band, image in images.items():
        centre, own = (x, y), side
        if image is not first and image.wcs is not None and first.wcs is not None:
            matrix = pixel_map(first.wcs, image.wcs, x, y)
            centre, own = matrix @ (x, y, 1), round(side * abs(np.linalg.det(matrix[:, :2])) ** 0.5)
        own = int(np.clip(own, MIN_SIDE, MAX_SIDE))
        stamps[band] = image.read(window(*centre, (own, own)))
    rows, columns = window(x, y, (side, side))
    observation = job.observe(stamps.get("", stamps))
    left, bottom = columns.start, rows.start
    return replace(observation, position=(x - left, y - bottom)), (left, bottom)

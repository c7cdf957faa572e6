"""The options that several commands share."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import click

from astrobnn.images.conventions import PLANE_KEYWORDS


def value(text: str) -> Any:
    """A number, true, false, a list or a dict if the text is one, and otherwise the text."""
    for spelling in (text, text.lower().replace("none", "null"), f"[{text}]"):
        try:
            return json.loads(spelling)
        except ValueError:
            continue
    return text


def _pairs(
    ctx: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Any]:
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{wrong[0]!r} is not NAME=VALUE")
    return {name: value(text) for name, text in (pair.split("=", 1) for pair in texts)}


def _stacked(*decorators: Any) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


overwrite = click.option("--overwrite", is_flag=True, help="Replace existing results.")
task = _stacked(
    click.option("--task", default="lsbg", show_default=True, help="What to infer."),
    click.option(
        "--seed", default=0, show_default=True, help="The same seed gives the same answer."
    ),
    click.option(
        "--set",
        "settings",
        multiple=True,
        callback=_pairs,
        metavar="NAME=VALUE",
        help="An option of the task, the backend or the recipe.",
    ),
)
fitting = _stacked(
    task,
    click.option("--backend", default="bnn", show_default=True, help="How to infer."),
    click.option("--psf", metavar="FILE|FWHM", help="A FITS or PSFEx file, or a FWHM in arcsec."),
    click.option(
        "--psf-oversampling",
        type=float,
        help="PSF samples for each image pixel.  [default: from the PSF's file, or 1]",
    ),
    click.option(
        "--psf-effective",
        is_flag=True,
        default=None,
        help="The oversampled PSF already includes the image's pixel, as an ePSF does.",
    ),
    click.option("--pixel-scale", type=float, help="Arcseconds per pixel."),
    click.option("--zeropoint", type=float, help="The magnitude of a flux of one."),
    click.option("--gain", type=float, help="Photons per unit, for counts with no error plane."),
    click.option(
        "--prior",
        "priors",
        multiple=True,
        callback=_pairs,
        metavar="NAME=LOW,HIGH",
        help="A uniform range, or one value to fix.",
    ),
    click.option("--draws", type=int, help="Draws for each posterior.  [default: 1000]"),
    click.option("--model", metavar="FILE", help="A model made by `astrobnn train`."),
)
reading = _stacked(
    click.option("--hdu", help="The image's HDU, by number or name."),
    click.option("--band", help="The one band to read from a file that has several."),
    click.option(
        "--bands",
        metavar="g,r,i",
        help="Fit these bands together: from one file, or from one file for each.",
    ),
    click.option("--error", metavar="FILE|HDU", help="The standard deviation."),
    click.option("--weight", metavar="FILE|HDU", help="The inverse variance."),
    click.option(
        "--mask", metavar="FILE|HDU", help="Pixels to leave out, or false to ignore the file's."
    ),
)


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `astrobnn.fit` and `astrobnn.read`, from those options that were set."""
    found = {name: item for name, item in given.items() if item is not None and name != "settings"}
    for name in found.keys() & {"psf", "hdu", "error", "weight", "mask"}:
        found[name] = (
            number if isinstance(number := value(found[name]), int | float) else found[name]
        )
    if "bands" in found:
        found["bands"] = found["bands"].split(",")
    return found | given["settings"]


def take_planes(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove and return those that belong to `astrobnn.read`."""
    return {name: keywords.pop(name) for name in PLANE_KEYWORDS if name in keywords}


def images(files: tuple[str, ...], bands: list[str] | None) -> list[Any]:
    """The files, as one image if they are the files of its bands."""
    if bands and len(files) == len(bands) > 1:
        from astrobnn.images.planes import count_images

        if count_images(files[0]) == 1:
            return [dict(zip(bands, files, strict=True))]
    return list(files)

"""Which pixels are bad: by a mask's bits, by saturation, or because they hold no data."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from astrobnn.images import conventions, headers
from astrobnn.images.scatter import pixel_scatter
from astrobnn.images.surveys import UNKNOWN, survey

#: So many exact zeros in a line are missing data.
STRIP = 8
#: Unless more than this share of the other pixels are zero too,
COMMON_ZEROS = 0.1
#: or most pixels beside them hold no more photons than this: then the zeros were counted.
FEW_PHOTONS = 2.5
#: The side of the box in which light is averaged, to see whether a mask covers all sources.
BOX = 5
#: In a pixel's sigmas: the most light that a map of detections leaves unmasked in a box (they are
#: made at 1 to 2), and the least that it covers at the centre (five times a box's own noise).
UNDETECTED, DETECTED = 2.5, 1.0
#: It may miss a few sources, such as those at an edge: up to this share of the target's area.
MISSED = 0.05


def bad_bits(header: Any, image_header: Any) -> int:
    """The bits of a mask plane that make a pixel bad, or -1 if every value but zero does."""
    if named := _named_bits(header):
        return ~sum(bit for name, bit in named.items() if name in conventions.HARMLESS_BITS)
    known = survey(header)
    known = survey(image_header) if known is UNKNOWN else known
    names = (str(header.get(card, "")).strip().upper() for card in conventions.NAME_CARDS)
    return known.bad_bits if any(name.endswith(known.mask_names) for name in names) else -1


def _named_bits(header: Any) -> dict[str, int]:
    """Each bit's value: from ``MP_<name>`` (the LSST pipeline), or ``MSKN`` and ``MSKM`` (DP2)."""
    found = {}
    for key in map(str, header):
        if key.startswith("MP_") and (place := headers.number(header, key)) in range(63):
            found[key[3:]] = 1 << int(place or 0)
        elif key.startswith("MSKN") and (value := headers.number(header, f"MSKM{key[4:]}")):
            found[str(header[key]).upper()] = int(value)
    return found


def marked(values: np.ndarray, bad: int) -> np.ndarray:
    """Where a mask has any of the `bad` bits."""
    if values.dtype.kind == "b" or bad == -1:
        return values != 0
    return np.isnan(values) | (np.nan_to_num(values).astype("i8") & bad != 0)


def saturated(data: np.ndarray, header: headers.Cards) -> tuple[Any, dict[str, float]]:
    """The pixels at or above the header's saturation level, and its card if there are any."""
    levels = {
        card: level
        for card in conventions.SATURATION_CARDS
        if (level := headers.number(header, card)) and level > 0
    }
    if not levels:
        return False, {}
    card = min(levels, key=levels.__getitem__)
    found = data >= levels[card] * (1 - 1e-6)  # the pixels may have been rounded to 32 bits
    # A level below most of the image is a placeholder, or is in another unit.
    return (found, {card: levels[card]}) if 0 < found.mean() < 0.5 else (False, {})


def zero_strips(data: np.ndarray, mask: np.ndarray, gain: float | None) -> Any:
    """Runs of exact zeros, unless the counts are so low that zeros are common anyway."""
    zero = (data == 0) & ~mask
    if np.count_nonzero(zero) < STRIP:
        return False
    strips = ndimage.binary_opening(zero, np.ones((1, STRIP)))
    strips |= ndimage.binary_opening(zero, np.ones((STRIP, 1)))
    if np.count_nonzero(zero & ~strips) > COMMON_ZEROS * np.count_nonzero(~strips & ~mask):
        return False
    beside = data[ndimage.binary_dilation(strips) & ~zero & ~mask]
    are_counts = beside.size and beside.min() > 0 and (gain or not (beside % 1).any())
    return False if are_counts and np.median(beside) * (gain or 1) <= FEW_PHOTONS else strips


def hides_target(data: np.ndarray, mask: np.ndarray, void: np.ndarray) -> bool:
    """Whether a mask covers a source at the centre and leaves only sky, as detections do.

    `void` marks the pixels whose values mean nothing, whatever the mask says.
    """
    centre = tuple(side // 2 for side in data.shape)
    if not mask[centre] or void[centre] or (mask | void).all():
        return False
    sky = ~(mask | void)
    light = np.where(void, 0, data - np.median(data[sky]))
    noise = pixel_scatter(light, void)
    # A median, since a hot pixel or a bad column at the centre is rightly masked.
    box = tuple(slice(at - BOX // 2, at + BOX // 2 + 1) for at in centre)
    if np.median((light * mask)[box]) <= DETECTED * noise:
        return False
    left = ndimage.uniform_filter(light * sky, BOX) > UNDETECTED * noise
    regions = ndimage.label(mask & ~void)[0]
    return bool(np.count_nonzero(left) < MISSED * np.count_nonzero(regions == regions[centre]))

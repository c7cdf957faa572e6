"""Finding the lens galaxy's centre."""

import numpy as np
from scipy import ndimage


def find_lens(
    image: np.ndarray, mask: np.ndarray, position: tuple[float, float] | None
) -> tuple[float, float]:
    """The (x, y) of the strongest compact peak, discounted by its distance from `position`."""
    y, x = np.indices(image.shape)
    x0, y0 = position or ((image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2)
    reach = 8 if position else 0.08 * min(image.shape)
    filled = np.where(mask, np.median(image), image)
    smooth = ndimage.gaussian_filter(filled, 1.2)
    contrast = smooth - ndimage.uniform_filter(smooth, 15)
    peaks = smooth == ndimage.maximum_filter(smooth, 5)
    score = contrast * peaks / (1 + ((x - x0) ** 2 + (y - y0) ** 2) / reach**2)
    row, column = np.unravel_index(
        score[1:-1, 1:-1].argmax(), (image.shape[0] - 2, image.shape[1] - 2)
    )
    patch = smooth[row : row + 3, column : column + 3]
    # The vertex of a parabola through the peak and its neighbours.
    dx, dy = ((c - a) / (2 * (2 * b - a - c) or np.inf) for a, b, c in (patch[1], patch[:, 1]))
    return float(column + 1 + np.clip(dx, -1, 1)), float(row + 1 + np.clip(dy, -1, 1))

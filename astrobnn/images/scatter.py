"""The noise of single pixels, measured from the image itself."""

import numpy as np


def pixel_scatter(image: np.ndarray, mask: np.ndarray) -> float:
    """The standard deviation of a pixel, unmoved by sources and by correlation over two pixels."""
    step = 1 + image.size // 40000
    curvatures = []
    for values, bad in ((image[::step], mask[::step]), (image.T[::step], mask.T[::step])):
        second = values[:, :-6] - 2 * values[:, 3:-3] + values[:, 6:]
        curvatures.append(second[~(bad[:, :-6] | bad[:, 3:-3] | bad[:, 6:])])
    squares = np.concatenate(curvatures) ** 2 / 6 if min(image.shape) > 6 else np.empty(0)
    if not squares.size:
        return 0.0

    def mean_below(limit: float) -> float:
        return float(squares @ (below := squares <= limit) / np.count_nonzero(below))

    squares.partition(middle := len(squares) // 2)
    variance = mean_below(20 * squares[middle]) or squares.mean()
    # Clipping a Gaussian at three sigma leaves 0.9733 of its variance.
    return float(np.sqrt(mean_below(9 * variance) / 0.9733))

import pytest
from astropy.io import fits


@pytest.fixture
def save(tmp_path):
    """Writes pairs of pixels and cards as the extensions of a file, after its primary cards."""

    def write(*planes, name="image.fits", **primary):
        hdus = [fits.ImageHDU(data, fits.Header(cards)) for data, cards in planes]
        fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary)), *hdus]).writeto(tmp_path / name)
        return tmp_path / name

    return write

"""Many objects at once: catalogues, mocks and calibration."""

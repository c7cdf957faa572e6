"""Images: `Observation`, PSFs, readers and the conventions of surveys."""

"""Files: survey images and catalogues in, posteriors and tables out."""

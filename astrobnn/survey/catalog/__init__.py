"""Whole catalogues: tiles and positions in, a table out, with nothing lost on the way."""

"""The likelihood of a lens: its light, mass, source and field, and the search for their best fit."""

"""The likelihood of a lens: its light, mass, source and field, and their best fit."""

"""From a scene to pixels: components, rendering and noise models."""

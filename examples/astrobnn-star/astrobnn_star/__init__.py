"""An example astrobnn plugin."""

"""``python -m astrobnn``."""

from astrobnn.cli import main

main(prog_name="astrobnn")

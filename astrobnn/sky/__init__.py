"""What else is in the image: neighbours, and the noise of the sky."""

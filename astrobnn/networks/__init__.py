"""Bayesian networks: recipes, Flipout layers, the training loop and model files.

Only `astrobnn.networks.layers` imports Keras, which takes seconds.
"""

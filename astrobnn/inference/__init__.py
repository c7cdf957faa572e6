"""From a forward model to draws: the likelihood, its optimum, and samplers."""

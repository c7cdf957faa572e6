"""What a plugin implements: tasks, estimators, scenes, parameters and priors."""

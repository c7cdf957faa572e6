"""Running fits: the job, its workers, trained models and the registry of plugins."""

"""toolq beside its baselines. Start it with bench/run."""

"""Jobs through a pool that is being broken, and the check of what came of them. See docs/reliability.md."""

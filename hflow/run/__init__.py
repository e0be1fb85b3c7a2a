"""Planning and execution. Import from its modules, so that a worker loads only what it needs."""

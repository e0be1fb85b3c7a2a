"""SQL inside the recordings: `messages('TOPIC')`, and the views `logs` and `diagnostics`.

Before a query runs, `uses` finds the topics and fields that it names, and `scope` the episodes that
its conditions leave. `views` has those decoded, and points DuckDB at the result.
"""

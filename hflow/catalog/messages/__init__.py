"""SQL inside the recordings: `messages('TOPIC')`, and the views `logs` and `diagnostics`.

Before a query runs, `uses` finds the topics that it names, `fields` the fields, and `scope` the
episodes that its conditions leave. `views` has those decoded, and points DuckDB at the result with
the SQL of `rows`. `warnings` says what the answer may lack.
"""

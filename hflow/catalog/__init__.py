"""The append-only catalog: Parquet tables, the commit log that names them, and views over both.

Import from its modules, so that a worker can use the plain records without loading DuckDB.
"""

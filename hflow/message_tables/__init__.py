"""A topic's messages as Parquet files in a disposable cache, for SQL to read.

Only `cache` is imported to find what is there already. The rest needs PyArrow and the decoders.
"""

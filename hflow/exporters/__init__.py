"""What all exporters share. The formats themselves are plug-ins, and ours are in `hflow.formats`.

`interface` says what an exporter is, and `export` runs one on a `job`. `aligned_dataset` gives the
training formats their rows, and `pseudonyms` keeps people's names out of them all.
"""

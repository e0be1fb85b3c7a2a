"""A manifest, written out in another format.

A format is a module with a function `write(job)`, which fills `job.folder` and adds to
`job.report`. The folder takes the name that the user gave only once that has returned.
"""

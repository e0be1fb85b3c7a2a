"""From files to episodes with ids and metadata, without opening any recording.

The modules read in this order: `discovery` finds the files, `parts` lists the episodes in those of
other formats, `hashing` gives each its id, `metadata` reads paths and sidecars, and `registration`
works out what is new to the catalog. `intake` calls them in turn. `originals` keeps copies of
sources, and stands in for those that are gone. `joining` groups the files of one episode for
`hflow import --join`.
"""

"""Coordinate frames, point clouds, laser scans and GPS fixes, from decoded messages.

Each kind has a table of the message types that it reads. A reader raises `DecodeError` for a
message that contradicts itself, and `hflow.episode.spatial` adds the file, the topic and the time.
"""

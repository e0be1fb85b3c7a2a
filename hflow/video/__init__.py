"""Pixels and codecs: whatever a camera sent, to pictures; pictures, to H.264 and signals."""

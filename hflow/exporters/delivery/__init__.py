"""A vendor's delivery: episodes, manifest, evidence and checksums, all by relative path."""

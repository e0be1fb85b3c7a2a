"""How MCAP files are named."""

MCAP_ENDINGS = (".mcap", ".mcap.zstd", ".mcap.zst")

"""From other formats to MCAP. Each format is one module that fits `interface.Importer`."""

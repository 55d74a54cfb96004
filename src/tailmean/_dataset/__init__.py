"""From files to a manifest: layouts, tables, decoding, checks and splits. No torch."""

"""The stored drive: manifest, raw inputs, clips, caches and derived signals."""

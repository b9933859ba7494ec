"""The Bus panel: raw messages, their bits and their DBC definitions."""

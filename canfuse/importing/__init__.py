"""Adding files to a drive: file types, staging, consistency checks and relinking."""

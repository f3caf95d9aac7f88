"""The built-in formats: a TOML file, a module or a package for each trainer. The registry lists this folder."""

"""One package for each built-in CLI. Only the registry imports them."""

"""One module for each built-in CLI, beside the programs that run inside a CLI. Only the registry imports a module.

Each has the same sections: settings and accounts, the model that `init` writes, roles, sessions, errors and output, and
the whole CLI. Start at the end, where `CLI` names every part.
"""

"""The `turnout` command. Commands parse arguments, call a lower layer and print."""

"""The story behind a decision hash."""

from pathlib import Path

import click

from turnout.audit.explain import explain
from turnout.audit.key import UnusableKey, key_path, read_key
from turnout.base import places
from turnout.cli import options, output
from turnout.errors import ConfigError
from turnout.reports import explanation
from turnout.routing.loading import table_for


@click.command("explain")
@click.argument("decision_hash", metavar="HASH")
@options.config
@options.as_json
def explain_command(decision_hash: str, config: Path | None, as_json: bool) -> int:
    """Show the outage, choice and receipts behind a hash.

    The first few digits will do. Exits 1 when neither the table nor the log knows it.

    \b
    Example:
      turnout explain 8e6b5d06
    """
    path, folders = places.locate_config(config), options.audit_folders(config)
    table, key, key_trouble = None, None, ""
    try:
        table = table_for(path) if path else None
    except ConfigError as error:
        if not folders[0].is_dir():
            raise
        output.remark(f"{error}\nGoing by the log alone.")
    try:
        key = read_key(key_path())
    except UnusableKey as error:
        key_trouble = f"The receipts' HMACs were not checked. {error}"
    found = explain(decision_hash, table, folders, key)
    if found is None:
        logs = " or ".join(map(str, folders))
        message = f"Unknown hash: no row of the table and no good receipt in {logs} starts with {decision_hash}."
        output.remark(message)
        if as_json:
            output.print_json({"ok": False, "error": message})
        return 1
    if key_trouble and found.receipts:
        output.remark(key_trouble)
    if as_json:
        output.print_json(explanation.document(found) | {"hmacs_checked": key is not None})
    else:
        output.write(explanation.text(found, output.screen()))
    return 0

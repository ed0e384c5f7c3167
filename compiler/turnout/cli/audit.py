"""Checking and reading the audit log."""

import os
import sys
from pathlib import Path

import click

from turnout.audit import segments
from turnout.audit.anchor import AnchorFile
from turnout.audit.findings import Findings
from turnout.audit.key import Key, UnusableKey, key_path, read_key
from turnout.audit.outages import history
from turnout.audit.records import GENESIS, HMAC_SHAPE
from turnout.audit.search import holds_record, logs_of
from turnout.audit.tail import inspect_end, why_nothing_matches
from turnout.audit.verify import Verifier
from turnout.audit.writer import AuditLog
from turnout.base import places
from turnout.base.secrets import operator, storable_reason
from turnout.base.text import count
from turnout.cli import options, output
from turnout.errors import ConfigError
from turnout.reports import outages as outage_reports

_PROBLEMS_SHOWN = 50
_PROGRESS_BAR_FROM_BYTES = 1024 * 1024

_folder = click.argument("folder", metavar="[DIR]", type=options.FILE, required=False)
_no_key = click.option("--no-key", is_flag=True, help="Check links and decisions only, as an auditor with no key can.")


@click.group("audit")
def audit_command() -> None:
    """Verify the audit log, sign off damage, or read its outages.

    \b
    Example:
      turnout audit verify
    """


@audit_command.command()
@_folder
@_no_key
@click.option("--expect-head", metavar="HMAC", help="A head noted earlier, which the log must still hold.")
@options.config
@options.as_json
def verify(folder: Path | None, no_key: bool, expect_head: str | None, config: Path | None, as_json: bool) -> int:
    """Check every HMAC and link, and replay every decision.

    \b
    Example:
      turnout audit verify --expect-head "$(cat last-head)"
    """
    if expect_head is not None and not HMAC_SHAPE.fullmatch(expect_head := expect_head.strip().lower()):
        raise click.UsageError("--expect-head takes the 64 hex digits that `turnout audit head` prints.")
    logs = _log_folders(folder, config)
    try:
        findings = _verify_all(logs, None if no_key else _key_for(logs[0]), expect_head)
    except UnusableKey as error:
        message = f"{error}\n  Without the key, --no-key still checks links and decisions."
        output.remark(message)
        if as_json:
            problem = {"file": str(key_path()), "line": None, "message": str(error), "fix": "", "kind": "key"}
            output.print_json({"ok": False, "error": message, "records": 0, "receipts": 0, "problems": [problem]})
        return error.exit_code
    if as_json:
        output.print_json(_document(findings) | {"hmacs_checked": not no_key})
    else:
        _show(findings, "links and decisions" if no_key else "HMACs, links and decisions")
    return int(not findings.ok)


@audit_command.command()
@_folder
@options.config
@options.as_json
def head(folder: Path | None, config: Path | None, as_json: bool) -> None:
    """Print the HMAC of the last record, to keep somewhere else.

    \b
    Example:
      turnout audit head > last-head
    """
    log = _log_folders(folder, config)[0]
    try:
        files = segments.list_segments(log)
        first_line = segments.first_line(files) or b""
        anchor_file = AnchorFile(places.state_home(), first_line, log)
        found = inspect_end(files, _key_if_any(), anchor_file) if files else None
    except segments.READ_ERRORS as error:
        raise ConfigError(f"Cannot read the audit log in {log}: {error}.") from None
    if files and not found:
        raise why_nothing_matches(first_line, key_path())
    if not found or found[0].head == GENESIS:
        raise ConfigError(f"There is no record in {log}.")
    tail, damage = found
    if damage:
        output.remark("The log's end is torn or cut, and this is its last good record. Run `turnout audit verify`.")
    if as_json:
        output.print_json({"ok": True, "head": tail.head.decode()})
    else:
        output.say(tail.head.decode())


@audit_command.command()
@_folder
@click.option("--reason", metavar="TEXT", help="What happened. It goes into the log.")
@options.config
@options.as_json
def ack(folder: Path | None, reason: str | None, config: Path | None, as_json: bool) -> int:
    """Sign off the torn records and truncations that verify reports.

    Nothing else can be signed off. Exits 1 if the log still fails.

    \b
    Example:
      turnout audit ack --reason "power cut on build-3"
    """
    logs, who, reason = _log_folders(folder, config), operator(), storable_reason(reason or "")
    key = _key_for(logs[0])
    if key is None:
        raise ConfigError(f"There is no audit log in {logs[0]}.")
    found = []
    for writer in map(AuditLog, logs):
        writer.append(None)
        found += [(writer, each) for each in _verify(writer.folder, key, None).incidents.values()]
    incidents = [incident for _, incident in found]
    if not reason and (edited := [each.finding for each in incidents if each.edited]):
        raise ConfigError(f"{edited[0]}\n  This was no crash, so signing it off needs --reason.")
    for writer, incident in found:
        writer.append(incident.sign_off(who, reason or f"signed off by {who}, with no reason given"))
    findings = _verify_all(logs, key, None)
    if as_json:
        output.print_json(_document(findings) | {"signed_off": [vars(each.finding) for each in incidents]})
    else:
        for each in incidents:
            output.say(f"Signed off {each.finding.file}:{each.finding.line}: {each.finding.message}")
        if not incidents:
            output.say("There was nothing to sign off.")
        _show(findings, "HMACs, links and decisions")
    return int(not findings.ok)


@audit_command.command()
@click.argument("target", metavar="DIR", type=options.FILE)
@options.config
@options.as_json
def retire(target: Path, config: Path | None, as_json: bool) -> None:
    """Move the log to a new folder, so that a new log begins.

    \b
    Example:
      turnout audit retire ~/audit-2026
    """
    folders = places.audit_folders(places.find_project(config))
    logs = options.holding_logs(folders)
    log = next((each for each in folders if each in logs), folders[0])
    if not any(map(segments.list_segments, filter(os.path.isdir, logs))):
        raise ConfigError(f"There is no audit log in {log}.")
    if os.path.lexists(target) or target.resolve().is_relative_to(log.resolve()):
        raise ConfigError(f"{target} exists already, or is inside the log. Name a new folder outside {log}.")
    AuditLog(log).retire(target.absolute())
    if as_json:
        output.print_json({"ok": True, "folder": str(target.absolute())})
    else:
        output.say(f"The log is now in {target}. The next record begins a new one.")


@audit_command.command()
@click.argument("folders", metavar="[DIR]...", type=options.FILE, nargs=-1)
@click.option("--since", type=options.moment, metavar="TIME", help="A time in UTC, or an age such as 24h.")
@click.option("--until", type=options.end_moment, metavar="TIME", help="A time in UTC, or an age.")
@_no_key
@options.report_format(outage_reports.FORMATS)
@options.output_file
@options.config
@options.as_json
def outages(
    folders: tuple[Path, ...],
    since: float | None,
    until: float | None,
    no_key: bool,
    format_name: str | None,
    file: Path | None,
    config: Path | None,
    as_json: bool,
) -> int:
    """Tell what was down, when and why, and which tasks it moved.

    Give a folder for each host. Exits 1 when a log does not verify.

    \b
    Example:
      turnout audit outages --since 7d --format html --output outages.html
    """
    format_name = options.chosen_format(format_name, as_json)
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is later than --until.")
    logs = list({log.resolve(): log for each in folders or [None] for log in _log_folders(each, config)}.values())
    period = since or 0, float("inf") if until is None else until
    story = history(logs, None if no_key else _key_if_any(), *period, outage_reports.most_tasks(format_name))
    output.deliver(outage_reports.report(story, format_name, output.screen(file)), file)
    for line in [*story.problems[:_PROBLEMS_SHOWN], *story.notes] if format_name != "json" else ():
        output.remark(str(line))
    return int(bool(story.problems))


def _log_folders(given: Path | None, config: Path | None) -> list[Path]:
    """The logs to read. `given` may be a log's folder, a project, or a project's .sdd folder.

    If a project has several logs, the one that it writes to comes first.
    """
    if given is None:
        return _writable_first(options.audit_folders(config))
    if (logs := logs_of(given)) and (logs != [given] or any(given.glob("*.jsonl"))):
        return logs[:1]
    own, usual = given / places.WORK_FOLDER / "audit", options.holding_logs(places.usual_audit_folders(given))
    if usual != [own.absolute()] and os.path.isdir(usual[0]):
        return _writable_first(usual)
    return logs_of(given / "audit") or [next((each for each in (own, given / "audit") if os.path.isdir(each)), given)]


def _writable_first(logs: list[Path]) -> list[Path]:
    return sorted(logs, key=lambda log: not os.access(log, os.W_OK))


def _key_for(log: Path) -> Key | None:
    """None if there is no log, so that the user hears of the missing log and not of a missing key."""
    try:
        has_log = log.is_dir() and segments.list_segments(log)
    except OSError:
        return _key_if_any()  # the verifier reports what it cannot read
    return read_key(key_path()) if has_log else None


def _key_if_any() -> Key | None:
    return read_key(key_path()) if key_path().exists() else None


def _verify_all(logs: list[Path], key: Key | None, expected_head: str | None) -> Findings:
    """The expected head has to be in one of them."""
    holder = next((log for log in logs[1:] if expected_head and holds_record(log, expected_head)), logs[0])
    findings, *others = (_verify(log, key, expected_head if log == holder else None) for log in logs)
    for other in others:
        findings.include(other)
    if others:
        findings.notes.append(f"This project has {len(logs)} logs, and all were read: {', '.join(map(str, logs))}.")
    return findings


def _verify(log: Path, key: Key | None, expected_head: str | None) -> Findings:
    verifier = Verifier(log, key, expected_head)
    hidden = not sys.stderr.isatty() or verifier.total_bytes < _PROGRESS_BAR_FROM_BYTES
    with click.progressbar(length=verifier.total_bytes, label="Verifying", file=sys.stderr, hidden=hidden) as bar:
        return verifier.verify(bar.update)


def _document(findings: Findings) -> dict[str, object]:
    return {
        "ok": findings.ok,
        "records": findings.records,
        "receipts": findings.receipts,
        "head": findings.head,
        "acknowledged": findings.acknowledged,
        "problems": [vars(each) for each in findings.problems],
        "unlisted_problems": findings.unlisted,
        "notes": findings.notes,
    }


def _show(findings: Findings, checked: str) -> None:
    problems = findings.problems
    for problem in problems[:_PROBLEMS_SHOWN]:
        output.say(str(problem))
    size = f"{count(findings.records, 'record')}, {count(findings.receipts, 'receipt')}"
    if findings.ok:
        signed_off = f"; {count(findings.acknowledged, 'incident')} signed off" if findings.acknowledged else ""
        output.say(f"OK: {size}; {checked} all hold{signed_off}.")
    else:
        total = len(problems) + findings.unlisted
        shown = f" (the first {_PROBLEMS_SHOWN} are above)" if total > _PROBLEMS_SHOWN else ""
        output.say(f"FAILED: {count(total, 'problem')}{shown} in {size}.")
    for note in findings.notes:
        output.remark(note)

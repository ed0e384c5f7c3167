"""Judging a run that has finished, for schedulers that launch agents themselves."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from turnout.agents.adapters import Adapter, Adapters
from turnout.agents.events import Headroom
from turnout.agents.failures import LAUNCH_FAILED, Verdict
from turnout.base import secrets
from turnout.base.checkouts import up_to_the_top

CHUNK = 65536


def classify(
    adapter: str, exit_code: int | None, stdout: str | bytes = "", stderr: str | bytes = "", *, now: float | None = None
) -> Verdict:
    """Judge a run of a built-in adapter, in text or structured mode. `Router.classify` knows declared ones too.

    `exit_code` is None for a run that the caller killed. `now` is when it ended, in epoch seconds.
    """
    return classify_output(Adapters({})[adapter], exit_code, chunks(stdout), chunks(stderr), now or time.time())[0]


def classify_output(
    adapter: Adapter,
    exit_code: int | None,
    stdout: Iterable[bytes],
    stderr: Iterable[bytes],
    now: float,
    folder: Path | None = None,
    model: str = "",
) -> tuple[Verdict, Headroom | None]:
    from turnout.attempt.transcript import Transcript  # imported late, so that routing starts fast
    from turnout.attempt.verdict import verdict_on

    transcript = Transcript(adapter)
    transcript.output.reader.given_model = model
    for chunk in stderr:
        transcript.feed_stderr(chunk, now)
    for chunk in stdout:
        transcript.feed_stdout(chunk, now)
    transcript.finish(now)
    verdict = verdict_on(transcript, exit_code, now)
    verdict = redacted(within_project(verdict, folder) if folder else verdict, os.environ)
    return verdict, transcript.headroom.headroom if transcript.headroom else None


def within_project(verdict: Verdict, folder: Path) -> Verdict:
    """Mark a failed launch as private if its message names a file of this project, such as the CLI's settings.

    The CLI would still start in another project, so other jobs must not skip it.
    """
    if verdict.kind != LAUNCH_FAILED:
        return verdict
    root = up_to_the_top(folder)[-1]
    is_named = any(f"{each}/" in verdict.message for each in (root, os.path.realpath(root)))
    return replace(verdict, private=verdict.private or is_named)


def redacted(verdict: Verdict, environ: Mapping[str, str]) -> Verdict:
    return replace(verdict, message=secrets.redact(verdict.message, environ))


def chunks(output: str | bytes) -> Iterable[bytes]:
    data = output.encode(errors="replace") if isinstance(output, str) else output
    return (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))

"""Jobs as JSON. `turnout jobs --json` and `turnout show --json` print these, and the `Router` returns them."""

from turnout.base.times import rfc3339
from turnout.records.listing import Listing
from turnout.records.record import AttemptRecord, JobRecord, event_to_json


def of_listing(listing: Listing) -> dict[str, object]:
    return {
        "ok": True,
        "jobs": [
            each._asdict() | {"started_at": rfc3339(each.started_at), "updated_at": rfc3339(each.updated_at)}
            for each in listing.jobs
        ],
        "totals": {"jobs": sum(listing.states.values()), "states": listing.states, "usage": listing.usage},
    }


def of_job(job: JobRecord) -> dict[str, object]:
    return {
        "ok": True,
        **{name: getattr(job, name) for name in ("id", "task_id", "role", "state", "project", "folder")},
        "started_at": rfc3339(job.started_at),
        "updated_at": rfc3339(job.updated_at),
        "prompt": job.shown_prompt,
        **{name: getattr(job, name) for name in ("answer", "error", "usage", "changed_files", "check")},
        "attempts": list(map(_attempt, job.attempts)),
    }


def _attempt(attempt: AttemptRecord) -> dict[str, object]:
    fields = {"class" if name == "kind" else name: value for name, value in attempt._asdict().items()}
    del fields["facts"], fields["times"], fields["events"]
    return fields | {
        "started_at": rfc3339(attempt.started_at),
        **{name: attempt.facts.get(name) for name in ("session_id", "changed_files", "commits", "check")},
        "events": [
            event_to_json(event) | {"at": rfc3339(at)} for event, at in zip(attempt.events, attempt.times, strict=True)
        ],
    }

"""Which model `init` writes for Claude Code."""

from turnout.agents import config_files
from turnout.agents.builtin.claude import settings
from turnout.agents.cli import Call
from turnout.agents.fields import text
from turnout.agents.models import NO_LOGIN, Inquiry, Models, Offer

# The command is answered locally. The first event names the model that Claude Code would really use.
_WHICH_MODEL = ["-p", "/model", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]


def _configured(call: Call) -> str:
    in_the_project = [call.folder / settings.SHARED, call.folder / settings.LOCAL, settings.repository_file(call)]
    chosen = config_files.merged(map(config_files.read, [settings.user_file(call), *in_the_project]))
    return text(chosen, "env", "ANTHROPIC_MODEL") or call.environ.get("ANTHROPIC_MODEL") or text(chosen, "model")


def _offer(inquiry: Inquiry) -> Offer:
    model, account = inquiry.call.model, inquiry.account
    has_a_login = account.key or account.opaque or inquiry.ask(["auth", "status"], "").document.get("loggedIn", True)
    offer = Offer(doubt="" if has_a_login else NO_LOGIN)
    # On its own it swaps a retired model for another, which a job forbids. A cloud's name for it is no swap.
    if model.startswith("claude-"):
        used = text(inquiry.ask([*_WHICH_MODEL, "--model", model], "").document, "model")
        if used.startswith("claude-") and not used.startswith(model.partition("[")[0]):
            return offer._replace(objection="it no longer runs that model")
    return offer


MODELS = Models(_configured, _offer, aliases=["opus", "sonnet"], maker="claude")

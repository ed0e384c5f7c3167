"""The command line that every CLI of the family takes, and how version two differs."""

from turnout.agents.cli import Draft, Flag
from turnout.agents.step_family.settings import Brand

VARIANT, OTHER_SERVER = Flag(["--variant"]), Flag(["--attach", "--server"])
_MODEL, _LOG_LEVEL = Flag(["-m", "--model"]), Flag(["--log-level"])

ARGS = ["run", "-m", "{model}", "--title", "turnout", "--format", "json", "--print-logs", "--log-level", "ERROR"]
FLAGS = [_MODEL, Flag(["--title"]), Flag(["--format"]), Flag(["--print-logs"], False), _LOG_LEVEL]
ASKS_FOR_EVENTS = "--format[ =]json"
# How version two rejects version one's command line, before it does anything else.
REJECTED_BY_VERSION_TWO = r"Invalid value for flag --log-level|Unrecognized flag: --(dir|variant) "


def rewrite_for_version_two(brand: Brand, draft: Draft) -> str:
    """Returns the variant of the model that was asked for, or ""."""
    for level in draft.take(_LOG_LEVEL)[-1:]:
        draft.add("--log-level", level.lower())
        draft.export(brand.variable("LOG_LEVEL"), level)  # the flag does not reach its server
    if "--standalone" not in draft.call.args and not OTHER_SERVER.gives_way_to(draft.call.args):
        draft.add("--standalone")  # the shared server lacks this launch's role and key, and outlives it
    variant = "".join(draft.take(VARIANT)[-1:])
    for model in draft.take(_MODEL)[-1:] if variant else ():
        draft.add("-m", model if "#" in model else f"{model}#{variant}")
    return variant

"""Where things live: the policy, the project's folders and the user's state."""

import os
from pathlib import Path

from turnout.base.checkouts import linked_worktree, up_to_the_top
from turnout.errors import PolicyError, Problem

CONFIG_NAMES = (".bernstein/bernstein.yaml", ".bernstein/bernstein.yml", "bernstein.yaml", "bernstein.yml")
GENERATED = "generated"
TABLE_NAME = "routing-table.json"
WORK_FOLDER = ".sdd"
_AUDIT_FOLDER = f"{WORK_FOLDER}/audit"


def named_config(given: str | os.PathLike[str] | None) -> Path | None:
    named = given or os.environ.get("TURNOUT_CONFIG")
    return Path(os.path.expanduser(named)) if named else None


def locate_config(given: str | os.PathLike[str] | None) -> Path | None:
    """The policy file that the user named, even if it is missing. If none was named, the current project's policy."""
    return named_config(given) or config_in(Path()) or config_in(_enclosing_project())


def find_config(given: str | os.PathLike[str] | None) -> Path:
    """As `locate_config`, but raises PolicyError if there is no policy."""
    if config := locate_config(given):
        return config
    here, *_ = folders = up_to_the_top(Path.cwd())
    last = next(filter(_is_a_project, folders), folders[-1])
    where = "here" if last == here else f"here or in a folder above, up to {last}"
    message = f"no policy file {where} (looked for {', '.join(CONFIG_NAMES)})."
    if _is_a_project(last):
        message += " The search ends there, because that folder has a table or an audit log of its own."
    fix = "Run `turnout init`, or name the file with --config or TURNOUT_CONFIG."
    raise PolicyError([Problem("bernstein.yaml", None, message, fix)])


def config_in(folder: Path) -> Path | None:
    """The policy of this very folder, under the first of the usual names that exists."""
    return next((folder / name for name in CONFIG_NAMES if os.path.exists(folder / name)), None)


def find_project(config: str | os.PathLike[str] | None) -> Path:
    """The folder whose log and jobs a command reads. The policy is not read, so it may be broken or missing."""
    path = locate_config(config)
    return project_of_config(path) if path else _enclosing_project()


def _enclosing_project() -> Path:
    """The nearest project within this checkout, or else its top. Outside a checkout, the current folder.

    A job with no policy file leaves its log there. In a subfolder, that log would hide a later policy at the top.
    """
    here, *_ = folders = up_to_the_top(Path.cwd())
    if project := next(filter(_is_a_project, folders), None):
        return project
    has_its_log_elsewhere = os.environ.get("TURNOUT_AUDIT_DIR") or os.path.isdir(usual_audit_folders(here)[0])
    return here if has_its_log_elsewhere else folders[-1]


def _is_a_project(folder: Path) -> bool:
    """Whether the folder has a policy, a table or an audit log.

    A project may have no policy under a usual name: its scheduler may load only a table, or its scripts pass --config.
    """
    return any(os.path.exists(folder / name) for name in (*CONFIG_NAMES, f"{GENERATED}/{TABLE_NAME}", _AUDIT_FOLDER))


def project_of_config(config: Path) -> Path:
    return _folder_above(config, ".bernstein")


def project_of_table(table: Path) -> Path:
    return _folder_above(table, GENERATED)


def _folder_above(file: Path, wrapper: str) -> Path:
    folder = Path(os.path.abspath(file)).parent
    return folder.parent if folder.name == wrapper else folder


def audit_folders(project: Path) -> list[Path]:
    """Where the project's log may be, best first. There are several only in a linked git worktree."""
    named = os.environ.get("TURNOUT_AUDIT_DIR")
    return [Path(named).absolute()] if named else usual_audit_folders(project)


def usual_audit_folders(project: Path) -> list[Path]:
    """A linked worktree's own folder comes last, because removing the worktree deletes it."""
    own = (project / _AUDIT_FOLDER).absolute()
    linked = linked_worktree(str(project))
    # A symlink may put the log outside the worktree, where removing the worktree does not delete it.
    if linked is None or not os.path.realpath(own).startswith(f"{linked.top}/"):
        return [own]
    tops = filter(None, [linked.main, f"{linked.repository}/turnout"])
    return [*(Path(top, linked.inner, _AUDIT_FOLDER) for top in tops), own]


def state_home() -> Path:
    return _xdg_folder("XDG_STATE_HOME", "~/.local/state")


def jobs_folder() -> Path:
    named = os.environ.get("TURNOUT_JOBS_DIR")
    return Path(os.path.expanduser(named)).absolute() if named else state_home() / "turnout" / "jobs"


def cache_home() -> Path:
    return _xdg_folder("XDG_CACHE_HOME", "~/.cache")


def _xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(default)).absolute()


def program_path(name: str, project: Path) -> str:
    """The path by which to start a program. A bare name is left for PATH, and a relative path starts at the project."""
    return str(project / os.path.expanduser(name)) if "/" in name else name

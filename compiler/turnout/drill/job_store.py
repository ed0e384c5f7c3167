"""Whether a job could be recorded. One that cannot still runs, so nothing else tells of it until a resume fails."""

import os

from turnout.base import places


def problem() -> str | None:
    """This creates no store."""
    folder = places.jobs_folder()
    nearest = next(filter(os.path.lexists, [folder, *folder.parents]))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        fix = "Mend it, or set TURNOUT_JOBS_DIR."
        return f"No job can be recorded: {nearest} is not a folder that can be written to. {fix}"
    if nearest != folder:
        return None
    from turnout.records import database  # SQLite is slow to import

    if os.path.lexists(file := folder / database.FILE_NAME) and not (os.path.isfile(file) and os.access(file, os.W_OK)):
        return f"No job can be recorded: {file} is not a file that can be written to. Mend it, or remove it."
    try:
        if database.exists(str(folder)):
            with database.transaction(str(folder)) as connection:
                connection.execute("SELECT id FROM jobs ORDER BY number DESC LIMIT 1").fetchall()
    except database.Unusable as error:
        return str(error).replace("\n  ", " ")
    return None

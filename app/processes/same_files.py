"""A process that starts again runs the files that the others run, whatever is on the disk now."""

import logging
from pathlib import Path

from metroline.config import kept_files
from metroline.config.project import Project
from metroline.core.errors import UsageError
from metroline.host.app import Host
from metroline.processes.orders import Orders
from metroline.worker import make_app

log = logging.getLogger(__name__)


def app_of(orders: Orders) -> Host:
    """Raises a UsageError."""
    folder = Path(orders.meeting_place, "files")

    def keep(project: Project) -> None:
        matches = {one.folder / one.text: one.matches() for one in project.includes}
        try:
            kept_files.keep(folder, project.files, matches)
        except OSError as error:
            log.warning("A process that starts again will read the files anew: %s", error)

    def load() -> tuple[Project, Host]:
        project = Project.load(Path(orders.config_file))
        project = project.with_options(orders.web_port, orders.own_data_dir)
        return project, make_app(project, on_reload=keep)

    trouble = None
    if orders.is_restart:
        try:
            with kept_files.using(folder):
                return load()[1]
        except (UsageError, OSError) as error:
            trouble = error
    project, app = load()
    if trouble:
        log.warning("This process runs the files as they are now, unlike the others: %s", trouble)
    else:
        keep(project)
    return app

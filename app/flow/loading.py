"""Loading a project whose flows are about to be built."""

from pathlib import Path

from metroline.config.problems import Problem
from metroline.config.project import AS_WRITTEN, Overrides, Project
from metroline.connectors.resources import Resources
from metroline.flow.build import try_to_build
from metroline.http import Http


def load_with_all_mistakes(path: Path | None, overrides: Overrides = AS_WRITTEN) -> Project:
    """Like `Project.load`, but one team's wrong setting does not hide another's wrong step."""
    project, problems = Project.read(path, overrides)
    refuse_with_all_mistakes(project, problems)
    return project


def refuse_with_all_mistakes(project: Project, problems: list[Problem]) -> None:
    if problems:
        _, of_steps = try_to_build(project, Resources.open(project.config, Http()))
        told = {one.path for one in problems}  # Such as a variable that is not set.
        project.document.refuse(problems + [one for one in of_steps if one.path not in told])

"""The types of a step's options that are filled in for each message. All compile at load."""

from metroline.flow.templates.json import DataTemplate, JsonTemplate
from metroline.flow.templates.text import (
    Condition,
    Expression,
    HeaderTemplate,
    LogTemplate,
    PathTemplate,
    Template,
    TopicTemplate,
    UrlTemplate,
)

__all__ = [
    "Condition",
    "DataTemplate",
    "Expression",
    "HeaderTemplate",
    "JsonTemplate",
    "LogTemplate",
    "PathTemplate",
    "Template",
    "TopicTemplate",
    "UrlTemplate",
]

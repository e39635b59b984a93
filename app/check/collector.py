"""The check of the collector, which is sent a batch with no spans."""

from collections.abc import Iterator

from metroline.config.model import Config
from metroline.core.findings import Finding
from metroline.tracing import missing_extra


def look_at_collector(config: Config) -> Iterator[Finding]:
    if not config.tracing or missing_extra(config):
        return
    from metroline.tracing.export import Exporter

    exporter = Exporter(config.tracing)
    exporter.export([])
    if exporter.trouble:
        yield Finding("warning", f"{exporter.trouble} The flows can run without it.")
    else:
        yield Finding("ok", f"The collector {config.tracing.url} takes spans.")

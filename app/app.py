"""The object for `faust -A metroline.app worker`, built from $METROLINE_CONFIG."""

import sys

from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.core import hangup
from metroline.worker import make_app

hangup.hold()
try:
    app = make_app(Project.load())
except ConfigError as error:
    print(error, file=sys.stderr)
    sys.exit(2)

"""Fleet's dashboards, as code."""

import warnings

# The SDK urges its second schema, which older releases of Grafana cannot load.
warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)

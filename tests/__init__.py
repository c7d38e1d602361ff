import os

# Ray reads these on import, and EconML imports Ray: stay on loopback, and report nothing.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# The hub's HTTP client overflows on a timeout of over 24 days, which some mirrors ask for.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 3600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"

# The tests run side by side, so a second thread in each would only wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

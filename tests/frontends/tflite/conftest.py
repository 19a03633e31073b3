import importlib.util
import os

# In CI, a missing package fails the imports instead.
if importlib.util.find_spec("ai_edge_litert") is None and os.environ.get("CI") != "true":
    collect_ignore_glob = ["test_*.py"]

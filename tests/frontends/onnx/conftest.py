import importlib.util
import os

# In CI, a missing package fails the imports instead.
if (
    not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"]))
    and os.environ.get("CI") != "true"
):
    collect_ignore_glob = ["test_*.py"]

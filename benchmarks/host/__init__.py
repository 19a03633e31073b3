"""Tinsmith beside ExecuTorch, ONNX Runtime and OpenVINO on this CPU, in one run."""

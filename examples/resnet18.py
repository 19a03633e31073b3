"""Compiles a pretrained ResNet-18, calls it, and writes its C. Needs timm.

python -m examples.resnet18
"""

import timm
import torch

import tinsmith

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
program = tinsmith.compile(model, (torch.randn(1, 3, 224, 224),))

image = torch.randn(1, 3, 224, 224)
with torch.no_grad():
    difference = (program(image) - model(image)).abs().max()
print(f"largest difference from PyTorch on another input: {difference:.1e}")
print(f"arena: {program.report.arena_bytes:,} bytes")

program.export("build/resnet18", name="resnet18")
print("the C is in build/resnet18")

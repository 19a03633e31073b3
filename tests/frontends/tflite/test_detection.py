"""The operator that ends an SSD gives LiteRT's detections, in its order."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tinsmith
from tests.support.tflite_files import LiteRt, Net

ANCHORS, CLASSES = 40, 4


def detector(is_quantized, **settings):
    n = Net()
    options = {
        "max_detections": 12,
        "max_classes_per_detection": 1,
        "nms_score_threshold": 0.5,
        "nms_iou_threshold": 0.3,
        "num_classes": CLASSES,
        **dict.fromkeys(("y_scale", "x_scale"), 10.0),
        **{"h_scale": 5.0, "w_scale": 4.0},
        **settings,
    }
    anchors = n.random.uniform(0.2, 0.8, (ANCHORS, 4)).astype(np.float32)
    if is_quantized:
        boxes = n.input(n.codes(1, ANCHORS, 4).view(np.uint8), 0.02, 128)
        # Few scores, so that many tie.
        scores = n.input(n.codes(1, ANCHORS, CLASSES + 1).view(np.uint8) & 0xF0, 1 / 256)
        anchors = n.constant(np.rint(anchors * 255).astype(np.uint8), 1 / 255)
    else:
        boxes, scores = n.x(1, ANCHORS, 4), n.x(1, ANCHORS, CLASSES + 1)
    raw = bytes(flexbuffers.Dumps(options))
    name = "TFLite_Detection_PostProcess"
    return n.gives(*n.op(name, boxes, scores, anchors, options=raw, out=["float32"] * 4))


@pytest.mark.parametrize(
    ("is_quantized", "settings"),
    [
        (True, {}),
        (False, {"max_classes_per_detection": 2, "nms_score_threshold": 1.5}),
        (True, {"use_regular_nms": True, "detections_per_class": 2}),
        (False, {"use_regular_nms": True}),
    ],
)
def test_detections(is_quantized, settings, tmp_path):
    net = detector(is_quantized, **settings)
    program = tinsmith.compile(net.save(tmp_path / "ssd.tflite"), tuple(net.example))
    expected, given = LiteRt(net.model)(*net.example), program(*net.example)
    filled = int(expected[3][0]) * settings.get("max_classes_per_detection", 1)
    assert filled > 3
    assert given[3] == expected[3]
    for right, ours in zip(expected[:3], given, strict=False):
        assert right.shape == ours.shape
        np.testing.assert_allclose(ours[:, :filled], right[:, :filled], atol=1e-5)
        assert not ours[:, filled:].any()

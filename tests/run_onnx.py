"""Run every model in a folder on one runtime. It needs nothing else, so it also suits an old runtime's environment."""

import sys
from pathlib import Path

import numpy as np


def run(runtime, path, x):
    if runtime == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(path, options).run(None, {"input": x})[0]
    if runtime == "openvino":
        import openvino

        return openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    net.setInput(x)
    return net.forward()


if __name__ == "__main__":
    for model in sorted(Path(sys.argv[2]).glob("*.onnx")):
        with np.load(model.with_suffix(".npz")) as case:
            try:
                y = run(sys.argv[1], str(model), case["x"])
                error = (
                    np.abs(y - case["y"]).max() / np.abs(case["y"]).max(initial=1)
                    if y.shape == case["y"].shape
                    else y.shape
                )
            except Exception as failure:
                error = " ".join(str(failure).split())[-200:]
            if not (isinstance(error, np.floating) and error < 1e-3):  # a LayerNorm can magnify rounding a thousandfold
                print(f"{case['name']}: {error}")

"""Writes shapes.onnx, a model with hand-set weights that tells upright stripes from level ones."""

from pathlib import Path

import onnx

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
shapes (float[batch, 1, height, width] image) => (float[batch, 2] scores)
<
    float[4, 1, 3, 3] edges = {
        -1, 0, 1, -1, 0, 1, -1, 0, 1,    1, 0, -1, 1, 0, -1, 1, 0, -1,
        -1, -1, -1, 0, 0, 0, 1, 1, 1,    1, 1, 1, 0, 0, 0, -1, -1, -1
    },
    float[4, 2] votes = {2, 0, 2, 0, 0, 2, 0, 2}
>
{
    responses = Conv(image, edges)
    rises = Relu(responses)
    means = GlobalAveragePool(rises)
    features = Flatten(means)
    logits = Gemm(features, votes)
    scores = Softmax(logits)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), Path(__file__).with_name("shapes.onnx"))

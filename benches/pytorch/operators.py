"""Single operators as jobs of the race on files, to find those that are far slower than they need be."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from files import Calls, Job, made

KINDS = {"float": np.float32, "int64": np.int64, "int32": np.int32, "bool": np.bool_, "uint8": np.uint8}
RESIZE = 'y = Resize <mode = "{}"> (x, , , k)'


def operator(body: str, result: str, constant: Any, inputs: dict[str, tuple[Any, ...]]) -> Job:
    """`body` is in ONNX's text form, and knows the constant as k.

    An input is its kind and its sides. Integers are 1 to 40.
    """

    def save(path: Path) -> None:
        import onnx

        declared = ", ".join(f"{kind}{list(sides)} {key}" for key, (kind, *sides) in inputs.items())
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["": 18]> g ({declared}) => ({result}[] y) {{ {body} }}'
        )
        if constant is not None:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(constant), "k"))
        onnx.save(onnx.shape_inference.infer_shapes(model), path)

    def calls(rng: np.random.Generator, turn: int) -> Calls:
        def draw(kind: str, *sides: int) -> Any:
            if kind in ("float", "bool"):
                return (rng.standard_normal(sides) if kind == "float" else rng.random(sides) < 0.5).astype(KINDS[kind])
            return rng.integers(1, 41, sides, KINDS[kind])

        arrays = {key: draw(*description) for key, description in inputs.items()}
        for _ in range(10):
            yield arrays

    return Job(made(f"operator-{zlib.crc32(repr((body, constant, inputs)).encode()):x}", save), calls)


def jobs(**cases: tuple[str, str, Any, dict[str, tuple[Any, ...]]]) -> dict[str, Job]:
    return {name: operator(*case) for name, case in cases.items()}


MAPS, PHOTO, SQUARE = ("float", 4, 64, 56, 56), ("float", 1, 3, 720, 1280), (1024, 1024)
OPERATORS = jobs(
    argmax_of_channels=("y = ArgMax <axis = 1> (x)", "int64", None, {"x": ("float", 1, 21, 256, 256)}),
    argmax_of_words=("y = ArgMax <axis = 1> (x)", "int64", None, {"x": ("float", 32, 50000)}),
    sum_but_channels=("y = ReduceSum (x, k)", "float", [0, 2, 3], {"x": MAPS}),
    max_of_three=("y = ReduceMax (x, k)", "float", [3], {"x": ("float", 1, 640, 640, 3)}),
    gather_elements=("y = GatherElements <axis = 1> (x, i)", "float", None, {"x": MAPS, "i": ("int64", *MAPS[1:])}),
    gather_pairs=("y = GatherND (x, i)", "float", None, {"x": ("float", *SQUARE), "i": ("int64", 200000, 2)}),
    tile=("y = Tile (x, k)", "float", [1, 1, 1, 2], {"x": MAPS}),
    reflect=('y = Pad <mode = "reflect"> (x, k)', "float", [0, 0, 3, 3, 0, 0, 3, 3], {"x": MAPS}),
    shrink=(RESIZE.format("linear"), "float", [1, 3, 224, 224], {"x": PHOTO}),
    halve=(RESIZE.format("nearest"), "float", [1, 3, 360, 640], {"x": PHOTO}),
    grow_oddly=(RESIZE.format("nearest"), "float", [4, 64, 75, 101], {"x": MAPS}),
    add_integers=("y = Add (x, z)", "int64", None, {"x": ("int64", *SQUARE), "z": ("int64", *SQUARE)}),
    remainder=("y = Mod (x, k)", "int64", 7, {"x": ("int64", *SQUARE)}),
    one_hot=(
        "e = Equal (x, k) y = Cast <to = 1> (e)",
        "float",
        np.arange(257, dtype=np.int32),
        {"x": ("int32", 2048, 1)},
    ),
    logic=("n = Not (x) y = And (n, z)", "bool", None, {"x": ("bool", *SQUARE), "z": ("bool", *SQUARE)}),
    join_integers=("y = Concat <axis = 1> (x, x)", "int32", None, {"x": ("int32", *SQUARE)}),
    bytes_to_planes=(
        "t = Transpose <perm = [0, 3, 1, 2]> (x) y = Cast <to = 1> (t)",
        "float",
        None,
        {"x": ("uint8", 1, 720, 1280, 3)},
    ),
    points=("y = MatMul (x, k)", "float", np.eye(3, dtype=np.float32) + 0.3, {"x": ("float", 100000, 3)}),
    tiny_products=("y = MatMul (x, z)", "float", None, {"x": ("float", 2048, 1, 64), "z": ("float", 2048, 64, 16)}),
    vector_by_matrix=("y = MatMul (x, z)", "float", None, {"x": ("float", 2000), "z": ("float", 2000, 2000)}),
)
NEW_OPERATORS = jobs(
    best_boxes=("y, i = TopK (x, k)", "float", [300], {"x": ("float", 1, 672000)}),
    best_words=("y, i = TopK (x, k)", "float", [50], {"x": ("float", 8, 50000)}),
    running_sum=("y = CumSum (x, k)", "float", 1, {"x": ("float", *SQUARE)}),
    scatter=(
        'y = ScatterElements <axis = 1, reduction = "add"> (x, i, x)',
        "float",
        None,
        {"x": MAPS, "i": ("int64", *MAPS[1:])},
    ),
    non_zero=("y = NonZero (x)", "int64", None, {"x": ("bool", *SQUARE)}),
    triangle=("y = Trilu (x)", "float", None, {"x": ("float", *SQUARE)}),
    einsum=('y = Einsum <equation = "bchw,bdhw->bcd"> (x, x)', "float", None, {"x": MAPS}),
    warp=("y = GridSample (x, g)", "float", None, {"x": MAPS, "g": ("float", 4, 56, 56, 2)}),
)

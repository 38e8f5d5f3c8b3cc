"""Models in ONNX, as each library's usual converter writes them."""

import onnx
import onnxmltools
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType


def export(model, columns, folder):
    file = folder / "model.onnx"
    library = type(model).__module__.partition(".")[0]
    if library == "catboost":
        model.save_model(str(file), format="onnx")
    elif library == "sklearn":
        kind = skl2onnx.common.data_types.FloatTensorType([None, columns])
        onnx.save(skl2onnx.convert_sklearn(model, initial_types=[("x", kind)]), file)
    else:
        convert = getattr(onnxmltools, f"convert_{library}")
        onnx.save(convert(model, initial_types=[("x", FloatTensorType([None, columns]))]), file)
    return file

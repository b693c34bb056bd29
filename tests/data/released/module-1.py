"""How module-1.sirb was made. Every later version must load it, and it is never made again."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

import supple

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "sample": 1],
     metadata_props: ["author": "sample"]>
    g (string[n] words, map(string, float) scores, float shift) => (picked, by_name)
        <float shift = {100}> {
      ids = ai.onnx.ml.LabelEncoder<keys_strings = ["b", "日本"], values_int64s = [1, 99],
                                    default_int64 = 0>(words)
      found = Gather(weights, ids)
      shifted = Add(found, shift)
      [pick] picked = sample.Above<least = 100.5, table = float[1] {7}>(shifted)
      row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "日本"]>(scores)
      by_name = ai.onnx.ml.ZipMap<classlabels_strings = ["first", "second"]>(row) }""")
model.graph.initializer.append(numpy_helper.from_array(np.arange(100, dtype=np.float32), "weights"))
above = supple.CustomOperator("sample.Above", "(f32[n]) -> f32[<= n]")
supple.ir.load(model, bounds={"n": (0, 4)}, custom_operators=[above]).save("module-1.sirb")

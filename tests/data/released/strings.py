"""How strings.supple was made. It has the section strings, their routines, and maps."""

import onnx.parser

import supple

MODEL = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
g (string[n] text, map(string, float) weights) => (distinct, doubled, by_name) {
  lower = StringNormalizer<case_change_action = "LOWER">(text)
  pieces, counts = StringSplit<delimiter = ",">(lower)
  distinct = Unique(pieces)
  digits = Cast<to = 8>(counts)
  twice = StringConcat(digits, digits)
  doubled = Cast<to = 7>(twice)
  row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "日本"]>(weights)
  by_name = ai.onnx.ml.ZipMap<classlabels_strings = ["first", "second"]>(row) }"""

supple.compile(onnx.parser.parse_model(MODEL), target="cpu:x86-64").save("strings.supple")

// Times a model through ONNX Runtime's C++ API, and knows nothing of Supple. It gains Supple's
// speed from a plugin that it is told to register, or unchanged from the forwarding library.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <numeric>
#include <span>
#include <sstream>

namespace {

void add_plugin(Ort::Env& env, Ort::SessionOptions& options, const char* library) {
  env.RegisterExecutionProviderLibrary("plugin", library);
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](const Ort::ConstEpDevice& device) {
    return std::string_view(device.EpName()) == "CPUExecutionProvider";
  });
  options.AppendExecutionProvider_V2(env, devices, Ort::KeyValuePairs());
}

/// Floats follow a wave, and integers are 1.
Ort::Value make_input(ONNXTensorElementDataType type, const char* shape_text) {
  std::vector<int64_t> shape;
  std::istringstream text(shape_text);
  for (std::string size; std::getline(text, size, 'x');) shape.push_back(std::stoll(size));
  const Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value value = Ort::Value::CreateTensor(allocator, shape.data(), shape.size(), type);
  const size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
    std::fill_n(value.GetTensorMutableData<int64_t>(), count, 1);
  } else if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    std::generate_n(value.GetTensorMutableData<float>(), count,
                    [i = 0]() mutable { return std::sin(++i); });
  } else {
    throw std::runtime_error("only float32 and int64 inputs can be made up");
  }
  return value;
}

/// The sum of the magnitudes of a float32 tensor, by which two runs can be compared.
double magnitude(const Ort::Value& value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  if (info.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    throw std::runtime_error("the first output must be float32");
  const std::span elements(value.GetTensorData<float>(), info.GetElementCount());
  return std::accumulate(elements.begin(), elements.end(), 0.0,
                         [](double sum, float element) { return sum + std::abs(element); });
}

}  // namespace

int main(int argc, char** argv) try {
  std::span<char*> arguments(argv + 1, argv + argc);
  Ort::Env env;
  Ort::SessionOptions options;
  if (arguments.size() > 1 && std::string_view(arguments[0]) == "--plugin") {
    add_plugin(env, options, arguments[1]);
    arguments = arguments.subspan(2);
  }
  if (arguments.size() < 2)
    throw std::runtime_error("usage: timed [--plugin LIBRARY] RUNS MODEL 1x3x224x224...");
  const int runs = std::max(std::stoi(arguments[0]), 1);
  Ort::Session session(env, arguments[1], options);
  const std::vector<std::string> names = session.GetInputNames();
  if (arguments.size() != 2 + names.size()) throw std::runtime_error("give a shape for each input");

  std::vector<const char*> input_names;
  std::vector<Ort::Value> inputs;
  for (size_t i = 0; i < names.size(); ++i) {
    input_names.push_back(names[i].c_str());
    const Ort::TypeInfo type = session.GetInputTypeInfo(i);
    inputs.push_back(
        make_input(type.GetTensorTypeAndShapeInfo().GetElementType(), arguments[2 + i]));
  }
  const std::string output = session.GetOutputNames().at(0);
  const char* output_name = output.c_str();

  std::vector<Ort::Value> outputs;
  std::vector<std::chrono::duration<double, std::milli>> times;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    outputs = session.Run(Ort::RunOptions(), input_names.data(), inputs.data(), inputs.size(),
                          &output_name, 1);
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  std::cout << "ONNX Runtime " << Ort::GetVersionString() << ": magnitude " << magnitude(outputs[0])
            << " in " << times[runs / 2].count() << " ms\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

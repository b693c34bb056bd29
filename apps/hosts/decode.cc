// Continues a prompt with a language model, by the likeliest token each time. It needs the VM
// alone.
//
// The model's output "present.NAME" is its input "past_key_values.NAME" for the next token. That
// cache stays in the VM, where it grows in place. Each line of the standard input is a prompt of
// token ids. What it shares with the tokens before it is not computed again.

#include <algorithm>
#include <iostream>
#include <iterator>
#include <numeric>
#include <span>
#include <sstream>

#include "supple/vm.h"

namespace {

using supple::Port;
using supple::Tensor;
using Inputs = std::map<std::string, supple::Value>;
using Tokens = std::vector<int64_t>;

constexpr std::string_view kPast = "past_key_values.";

/// One sequence without positions: [1, heads, 0, size].
Tensor empty_cache(const Port& input) {
  const auto& axes = input.type.shape;
  if (!axes || axes->size() != 4 || (*axes)[1].size < 0 || (*axes)[3].size < 0)
    throw supple::Error("input '" + input.name +
                        "' needs a fixed size of heads: compile with --dim");
  return Tensor::empty(input.type.dtype, {1, (*axes)[1].size, 0, (*axes)[3].size});
}

Tensor row(std::span<const int64_t> values) {
  return Tensor::borrow(supple::DType::I64, {1, std::ssize(values)}, values.data());
}

class Decoder {
 public:
  explicit Decoder(const std::shared_ptr<const supple::Executable>& model)
      : vm_(model, options_for(model->signature())) {
    for (const Port& input : vm_.signature().inputs) {
      if (input.name.starts_with(kPast)) empty_caches_.emplace(input.name, empty_cache(input));
    }
    const std::vector<Port>& outputs = vm_.signature().outputs;
    if (empty_caches_.empty() || outputs[0].type.dtype != supple::DType::F32)
      throw supple::Error("the model must have a key/value cache, and float32 logits first");
  }

  int64_t next(const Tokens& tokens) {
    const auto shared = std::ranges::mismatch(cached_, tokens).in1 - cached_.begin();
    const int64_t kept = std::min<int64_t>(shared, std::ssize(tokens) - 1);
    if (kept > 0 && kept < std::ssize(cached_)) vm_.truncate_state(kept);
    cached_.resize(kept);

    const Tokens mask(tokens.size(), 1);
    Tokens positions(tokens.size() - kept);
    std::iota(positions.begin(), positions.end(), kept);
    Inputs inputs = kept == 0 ? empty_caches_ : Inputs{};
    inputs.emplace("input_ids", row(std::span(tokens).subspan(kept)));
    inputs.emplace("attention_mask", row(mask));
    if (std::ranges::count(vm_.signature().inputs, "position_ids", &Port::name) > 0)
      inputs.emplace("position_ids", row(positions));
    const Tensor logits = vm_.run(inputs)[0].tensor();
    cached_ = tokens;
    const auto last = std::span(logits.data<float>(), logits.size()).last(logits.shape().back());
    return std::ranges::max_element(last) - last.begin();
  }

 private:
  static supple::VMOptions options_for(const supple::Signature& signature) {
    supple::VMOptions options;
    for (const Port& input : signature.inputs) {
      if (input.name.starts_with(kPast))
        options.state.emplace(input.name, "present." + input.name.substr(kPast.size()));
    }
    return options;
  }

  supple::VM vm_;
  Inputs empty_caches_;
  Tokens cached_;  ///< Those that the VM's state holds.
};

}  // namespace

int main(int argc, char** argv) try {
  int64_t count = 0;
  if (argc != 3 || !(std::istringstream(argv[2]) >> count)) {
    std::cerr << "usage: decode MODEL.supple NEW_TOKENS < PROMPTS\n";
    return 2;
  }
  Decoder decoder(supple::Executable::load(argv[1]));
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    Tokens tokens(std::istream_iterator<int64_t>(words), {});
    if (!words.eof() || std::ranges::any_of(tokens, [](int64_t id) { return id < 0; }))
      throw supple::Error("a prompt must be token ids, with spaces between them");
    for (int64_t made = 0; made < count && !tokens.empty(); ++made) {
      tokens.push_back(decoder.next(tokens));
      std::cout << (made > 0 ? " " : "") << tokens.back() << std::flush;
    }
    std::cout << "\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

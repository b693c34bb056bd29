#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace llvm {
class BLAKE3;
}

namespace supple::codegen {

/// A cryptographic hash: LLVM's BLAKE3, which reads gigabytes in a second.
class Digest {
 public:
  Digest();
  Digest(const Digest&) = delete;
  Digest& operator=(const Digest&) = delete;
  ~Digest();

  void add(std::string_view bytes);
  /// 64 hexadecimal digits.
  std::string finish();

 private:
  std::unique_ptr<llvm::BLAKE3> hasher_;
};

}  // namespace supple::codegen

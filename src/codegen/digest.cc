#include "codegen/digest.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>

namespace supple::codegen {

Digest::Digest() : hasher_(std::make_unique<llvm::BLAKE3>()) {}
Digest::~Digest() = default;

void Digest::add(std::string_view bytes) { hasher_->update(llvm::StringRef(bytes)); }

std::string Digest::finish() { return llvm::toHex(hasher_->final(), /*LowerCase=*/true); }

}  // namespace supple::codegen

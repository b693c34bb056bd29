#include "codegen/harness.h"

#include <dlfcn.h>
#include <dmlc/logging.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "format/abi.h"
#include "kernel/scalar.h"

namespace supple::codegen::test {
namespace {

/// A copy of some bytes, between two pages that fault.
class Guarded {
 public:
  Guarded(const Bytes& bytes, Guard guard) {
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t usable = (bytes.size() + page - 1) / page * page;
    const size_t size = usable + 2 * page;
    void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    mapping_ = {static_cast<std::byte*>(start), size};
    CHECK_EQ(mprotect(&mapping_[page], usable, PROT_READ | PROT_WRITE), 0);
    data_ = mapping_.subspan(guard == Guard::Before ? page : page + usable - bytes.size(),
                             bytes.size());
    std::ranges::copy(bytes, data_.begin());
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(mapping_.data(), mapping_.size()); }

  std::span<std::byte> data() const { return data_; }

 private:
  std::span<std::byte> mapping_, data_;
};

struct SerialContext : vm::Context {
  std::optional<kernel::Failure> failure;
};

void run_tasks(vm::Context* /*context*/, vm::Context::Task task, void* closure, int64_t count,
               int64_t scratch_bytes) {
  EXPECT_EQ(scratch_bytes % 64, 0);
  const Guarded scratch(Bytes(scratch_bytes), Guard::After);
  for (int64_t i = 0; i < count; ++i) task(closure, i, scratch.data().data());
}

void record_failure(vm::Context* context, int64_t check, const int64_t* values, int64_t count) {
  if (std::exchange(context->status, 1) != 0) return;
  static_cast<SerialContext*>(context)->failure = {static_cast<int>(check),
                                                   {values, values + count}};
}

bool agree(DType type, const std::byte* actual, const std::byte* expected, Tolerance tolerance) {
  if (std::memcmp(actual, expected, size_of(type)) == 0) return true;
  if (!is_float(type)) return false;
  const double a = std::get<double>(kernel::read_scalar(type, actual));
  const double b = std::get<double>(kernel::read_scalar(type, expected));
  if (!std::isfinite(a) || !std::isfinite(b)) return std::isnan(a) && std::isnan(b);
  if (a == b) return !tolerance.zero_sign;
  return std::abs(a - b) <= tolerance.relative * std::abs(b) + tolerance.absolute;
}

std::string text(DType type, const std::byte* address) {
  return std::visit([](auto x) { return testing::PrintToString(x); },
                    kernel::read_scalar(type, address));
}

}  // namespace

Bytes elements(DType type, const std::vector<kernel::Scalar>& values) {
  Bytes bytes(values.size() * size_of(type));
  for (size_t i = 0; i < values.size(); ++i) {
    kernel::write_scalar(type, &bytes[i * size_of(type)], values[i]);
  }
  return bytes;
}

Bytes counting(DType type, int64_t count, int64_t first) {
  std::vector<kernel::Scalar> values;
  for (int64_t i = 0; i < count; ++i) values.emplace_back(first + i);
  return elements(type, values);
}

Compiled::Compiled(std::vector<kernel::Function> kernels, const std::string& target)
    : kernels_(std::move(kernels)) {
  const std::string image = build_library(kernels_, target::parse(target)).image;
  file_ = memfd_create("kernels", MFD_CLOEXEC);
  CHECK_EQ(write(file_, image.data(), image.size()), std::ssize(image));
  library_ = dlopen(str("/proc/self/fd/", file_).c_str(), RTLD_NOW | RTLD_LOCAL);
  CHECK(library_) << dlerror();
}

Compiled::~Compiled() {
  dlclose(library_);
  close(file_);
}

Outcome Compiled::run(size_t kernel, const std::vector<Bytes>& buffers,
                      const std::vector<int64_t>& scalars, Guard guard) const {
  std::deque<Guarded> memory;
  std::vector<int64_t> arguments;
  for (const Bytes& bytes : buffers) {
    arguments.push_back(reinterpret_cast<int64_t>(memory.emplace_back(bytes, guard).data().data()));
  }
  arguments.insert(arguments.end(), scalars.begin(), scalars.end());

  SerialContext context{{sizeof(vm::Context), kThreads, 0, run_tasks, record_failure}};
  const auto entry = reinterpret_cast<vm::Kernel>(dlsym(library_, kernels_[kernel].name.c_str()));
  CHECK(entry) << kernels_[kernel].name << " is not exported";
  const int64_t status = entry(arguments.data(), &context);
  EXPECT_EQ(status, context.status);

  Outcome outcome{.failure = context.failure};
  for (const Guarded& each : memory)
    outcome.buffers.emplace_back(each.data().begin(), each.data().end());
  return outcome;
}

void Compiled::check(size_t kernel, const std::vector<Bytes>& buffers,
                     const std::vector<int64_t>& scalars, Tolerance tolerance) const {
  const kernel::Function& function = kernels_[kernel];
  SCOPED_TRACE(str(function.name, " with ", testing::PrintToString(scalars)));
  std::vector<Bytes> expected = buffers;
  const std::vector<std::span<std::byte>> spans(expected.begin(), expected.end());
  const auto failure = interpret(function, spans, scalars, kThreads).failure;

  for (const Guard guard : {Guard::After, Guard::Before}) {
    const Outcome actual = run(kernel, buffers, scalars, guard);
    ASSERT_EQ(actual.failure.has_value(), failure.has_value());
    if (failure) {
      EXPECT_EQ(actual.failure->check, failure->check);
      EXPECT_EQ(actual.failure->values, failure->values);
    }
    for (size_t b = 0; b < buffers.size(); ++b) {
      const DType type = function.buffers[b]->type;
      for (size_t at = 0; at < buffers[b].size(); at += size_of(type)) {
        ASSERT_TRUE(agree(type, &actual.buffers[b][at], &expected[b][at], tolerance))
            << function.buffers[b]->name << "[" << at / size_of(type) << "] is "
            << text(type, &actual.buffers[b][at]) << ", not " << text(type, &expected[b][at]);
      }
    }
  }
}

std::ostream& operator<<(std::ostream& out, const Machine& machine) {
  return out << machine.target << " x" << machine.width;
}

std::vector<Machine> instruction_sets() {
  if (target::host().arch != target::Arch::X86_64) return {{"cpu", 4}};
  return {{"cpu", 8}, {"cpu:x86-64", 4}};
}

std::vector<Machine> machines() {
  std::vector<Machine> all = instruction_sets();
  all.insert(all.end(), {{"cpu", 4}, {"cpu,lanes=16", 16}});
  return all;
}

kernel::Function map_kernel(std::string name, int width, std::vector<kernel::Buffer> inputs,
                            const std::function<kernel::Expr(const Dim&)>& body,
                            const Shape& scalars) {
  const Dim n = Dim::symbol("n");
  kernel::Buffer out;
  kernel::Builder b;
  b.vector_loop(n, width, [&](const Dim& i) {
    const kernel::Expr value = body(i);
    if (!out) out = kernel::make_buffer("out", value.type());
    b.store(out, i, value);
  });
  kernel::Function function{std::move(name), std::move(inputs), {n}, b.finish()};
  function.buffers.push_back(out);
  function.scalars.insert(function.scalars.end(), scalars.begin(), scalars.end());
  return function;
}

}  // namespace supple::codegen::test

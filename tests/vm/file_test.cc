#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "vm/assembler.h"
#include "vm/loading/files.h"
#include "vm/loading/program_file.h"
#include "vm/loading/sections.h"

namespace supple::vm::test {
namespace {

namespace fs = std::filesystem;

/// Adds `addend` to its input.
Program adder(int64_t addend) {
  Program program = assemble({{.dtype = DType::I64, .shape = {{{-1, "n"}}}}}, {any()}, R"(
    call_shapes constants
    r1 = load_constant 2
    r2 = alloc_storage s15 !1
    call_kernel add r2 r0 r1
    r2 = make_tensor i64 r2
    r2 = make_data 0 r2
    return r2)");
  program.constants = {constant(tensor<uint8_t>({3}, {1, 2, 3}, DType::U8)),
                       {DType::F32, {0}},
                       constant(scalar(addend))};
  program.signature.metadata = {{"author", "someone"}};
  return program;
}

Ints run(std::shared_ptr<const Executable> executable) {
  return values_of(VM(std::move(executable)).run({{"a", tensor({1}, {1})}})[0]);
}

int64_t entries(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

class File : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(folder_);
    make_executable(adder(10))->save(path_);
    bytes_ = str(std::ifstream(path_, std::ios::binary).rdbuf());
  }
  void TearDown() override { fs::remove_all(folder_); }

  /// Why the file does not load.
  std::string cause() const {
    const std::string prefix = str("cannot load '", path_.string(), "': ");
    const std::string message = error_of([&] { Executable::load(path_); });
    return message.starts_with(prefix) ? message.substr(prefix.size()) : message;
  }

  std::string cause_for(const std::string& content) const {
    fs::remove(path_);
    std::ofstream(path_, std::ios::binary) << content;
    return cause();
  }

  /// The same for a file with one section changed, and checksums to match.
  std::string cause_for(Section section, std::string_view content) const {
    SectionPieces sections;
    for (const auto& [kind, bytes] : read_sections(bytes_)) sections[kind] = {bytes};
    sections[section] = {content};
    write_sections(sections, [&](auto pieces) { replace_file(path_, pieces); });
    return cause();
  }

  fs::path folder_ = fs::path(testing::TempDir()) / str("supple-file-test-", getpid());
  fs::path path_ = folder_ / "model.supple";
  std::string bytes_;
};

TEST_F(File, RoundTrips) {
  const auto loaded = Executable::load(path_);
  EXPECT_EQ(loaded->disassemble(), disassemble(adder(10)));
  EXPECT_EQ(loaded->signature().metadata.at("author"), "someone");
  EXPECT_EQ(run(loaded), Ints{11});
  loaded->save(path_);
  EXPECT_EQ(str(std::ifstream(path_, std::ios::binary).rdbuf()), bytes_);
}

TEST_F(File, MayBeRewrittenInPlaceAfterLoading) {
  const auto loaded = Executable::load(path_);
  for (const std::string& content : {make_executable(adder(20))->to_bytes(), std::string()}) {
    std::ofstream(path_, std::ios::binary) << content;
    EXPECT_EQ(run(loaded), Ints{11});
  }
}

TEST_F(File, MayBeReplacedOrDeletedAfterMapping) {
  const auto first = Executable::map(path_);
  make_executable(adder(20))->save(path_);
  const auto second = Executable::map(path_);
  fs::remove(path_);
  EXPECT_EQ(run(first), Ints{11});
  EXPECT_EQ(run(second), Ints{21});
}

TEST_F(File, EveryAlteredByteIsNoticed) {
  std::string altered = bytes_;
  for (char& byte : altered) {
    byte ^= 0x10;
    ASSERT_THROW(read_sections(altered), Error) << &byte - altered.data();
    byte ^= 0x10;
  }
  altered[read_sections(bytes_).at(Section::Weights).data() - bytes_.data()] ^= 1;
  EXPECT_EQ(cause_for(altered), "the file is damaged: section 'weights' fails its checksum");
}

TEST_F(File, RefusalsGiveTheCause) {
  for (const size_t size : {size_t{3}, size_t{20}, size_t{40}, bytes_.size() - 1}) {
    EXPECT_TRUE(cause_for(bytes_.substr(0, size)).starts_with("the file is truncated")) << size;
  }
  EXPECT_EQ(cause_for(""), "the file is empty");
  EXPECT_EQ(cause_for("#!/bin/sh"), "it is not a Supple executable");
  EXPECT_EQ(cause_for(bytes_ + "x"), "the file is damaged: it goes on past its end");
  EXPECT_EQ(cause_for(Section{99}, ""), "it needs a newer Supple: section 99 is unknown");
  EXPECT_EQ(cause_for(Section::Services, std::string(7, '\x7f') + '\0'),
            "it needs a newer Supple: its kernels use services that this one lacks");
  EXPECT_EQ(cause_for(Section::Weights, ""),
            "the file is damaged: a constant lies outside the weights");
  bytes_[8] = 2;
  EXPECT_TRUE(cause_for(bytes_).starts_with("it needs a newer Supple: its format is version 2"));
  fs::remove(path_);
  EXPECT_EQ(cause(), "No such file or directory");
  fs::create_directory(path_);
  EXPECT_EQ(cause(), "it is not a regular file");
}

TEST_F(File, RecordsAreBoundedAndVerified) {
  const std::string functions(read_sections(bytes_).at(Section::Functions));
  for (size_t size = 0; size < functions.size(); ++size) {
    ASSERT_EQ(cause_for(Section::Functions, functions.substr(0, size)),
              "the file is damaged: a section ends within a record");
  }
  constexpr size_t kFirstOpcode = 30;
  std::string altered = functions;
  altered[kFirstOpcode + 1] = 99;
  EXPECT_EQ(cause_for(Section::Functions, altered),
            "function 'f0', instruction 0: kernel 99 is out of range");
  altered[kFirstOpcode] = 99;
  EXPECT_EQ(cause_for(Section::Functions, altered),
            "it needs a newer Supple: opcode 99 is unknown");
}

TEST_F(File, AFailedSaveLeavesTheEarlierFile) {
  const auto save_too_much = [&] {
    const rlimit limit = {1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    std::cerr << error_of([&] { make_executable(adder(20))->save(path_); });
    _exit(0);
  };
  EXPECT_EXIT(save_too_much(), testing::ExitedWithCode(0), "cannot save .*: File too large");
  EXPECT_EQ(run(Executable::load(path_)), Ints{11});
  EXPECT_EQ(entries(folder_), 1);
}

TEST_F(File, NativeCodeGoesWithItsExecutable) {
  const int64_t before = entries("/proc/self/fd");
  for (int cycle = 0; cycle < 5; ++cycle) run(Executable::load(path_));
  EXPECT_EQ(entries("/proc/self/fd"), before);
  EXPECT_EQ(str(std::ifstream("/proc/self/maps").rdbuf()).find("supple-kernels"),
            std::string::npos);
}

TEST_F(File, OfFormat1MayHaveACallWhoseSiteIsPastTheLast) {
  const auto load_with = [](size_t position, int32_t site) {
    Program program = adder(10);
    program.functions[0].code[position].site = site;
    std::string bytes;
    save_levels({&program, 1}, [&](auto pieces) {
      for (const std::string_view piece : pieces) bytes += piece;
    });
    return Executable::from_bytes(bytes);
  };
  constexpr size_t kAllocation = 2, kCall = 3;
  VM vm(load_with(kCall, 3), {.profile = true});
  EXPECT_EQ(values_of(vm.run({{"a", tensor({1}, {1})}})[0]), Ints{11});
  EXPECT_EQ(vm.profile().calls.at(0).origin, "");
  EXPECT_TRUE(error_of([&] { load_with(kCall, 4); }).ends_with("site 4 is out of range"));
  EXPECT_TRUE(error_of([&] { load_with(kAllocation, 3); }).ends_with("site 3 is out of range"));
}

TEST_F(File, AnotherProcessorsExecutableLoadsButDoesNotRun) {
  Program program = adder(1);
  program.features = {"telepathy", "time-travel"};
  make_executable(program)->save(path_);
  const auto loaded = Executable::load(path_);
  EXPECT_EQ(error_of([&] { run(loaded); }),
            "the executable needs features that this processor lacks: telepathy, time-travel");
  program.arch = "vax";
  EXPECT_TRUE(
      error_of([&] { run(make_executable(program)); }).starts_with("the executable is for vax"));
}

}  // namespace
}  // namespace supple::vm::test

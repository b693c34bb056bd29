// A process may exit while one of its threads compiles, and LLVM, onnx and the tables of operators
// all keep static objects. So the libraries that hold the compiler never destroy theirs: they are
// linked with --wrap=__cxa_atexit, which sends each registration of a destructor here.

// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier)
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/,
                                   void* /*library*/) {
  return 0;
}

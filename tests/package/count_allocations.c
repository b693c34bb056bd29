// usage: count_allocations EXECUTABLE
// For each run of the steady state, prints how often the process asked for memory, and for how many
// bytes. The functions below take the place of the C library's, in every thread and library.

#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "detector.h"

static atomic_long calls, bytes;

static size_t counted(size_t size) {
  ++calls;
  bytes += size;
  return size;
}

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) { return __libc_malloc(counted(size)); }
void* calloc(size_t count, size_t size) { return __libc_calloc(1, counted(count * size)); }
void* realloc(void* block, size_t size) { return __libc_realloc(block, counted(size)); }
void* aligned_alloc(size_t alignment, size_t size) {
  return __libc_memalign(alignment, counted(size));
}
int posix_memalign(void** block, size_t alignment, size_t size) {
  return (*block = aligned_alloc(alignment, size)) == NULL;
}
void* mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  return (void*)syscall(SYS_mmap, address, counted(size), protection, flags, file, offset);
}

enum { kLargest = 640, kSizes = 30 };

int main(int count, char** arguments) {
  if (count != 2) return 2;
  static float pixels[3 * kLargest * kLargest];
  for (size_t i = 0; i < sizeof pixels / sizeof *pixels; ++i) pixels[i] = rand() % 100 / 100.0f;
  supple_vm* vm = open_vm(arguments[1]);
  for (int run = 0; run < 4 * kSizes; ++run) {
    // The first round warms up. Each later one takes the sizes in another order.
    const int steps[] = {1, 7, 11, 13};
    const int side = kLargest - 21 * (run * steps[run / kSizes] % kSizes);
    calls = bytes = 0;
    supple_value_free(detect(vm, pixels, side));
    const long made[] = {calls, bytes};
    if (run == 0 || run >= kSizes) printf("%ld %ld\n", made[0], made[1]);
  }
  supple_vm_free(vm);
}

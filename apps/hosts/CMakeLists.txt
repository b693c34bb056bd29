# Programs that embed the VM. This is a project of its own, which sees only an installed Supple:
#   cmake -S apps/hosts -B build-hosts -DCMAKE_PREFIX_PATH=PREFIX

cmake_minimum_required(VERSION 3.22)
project(supple_hosts LANGUAGES C CXX)

find_package(supple REQUIRED)
find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

add_executable(minimal minimal.c)
target_link_libraries(minimal PRIVATE supple::vm)

add_executable(ranking_server ranking_server.cc)
target_link_libraries(ranking_server PRIVATE supple::vm Threads::Threads)

# With the static VM, a program is one file to copy to a device.
add_library(folders STATIC folders.cc npy.cc)
target_link_libraries(folders PUBLIC supple::vm_static)

add_executable(run_folders run_folders.cc)
target_link_libraries(run_folders PRIVATE folders)

add_executable(tracker tracker.cc)
target_link_libraries(tracker PRIVATE folders)

add_executable(decode decode.cc)
target_link_libraries(decode PRIVATE supple::vm_static)

add_executable(invert invert.c)
target_link_libraries(invert PRIVATE supple::vm)

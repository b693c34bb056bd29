"""The VM for C and C++ hosts, which a wheel carries."""

from pathlib import Path

from supple import _core


def prefix() -> Path:
    """The folder whose `include` and `lib` hold Supple's headers, libraries and CMake package.

    It goes in `CMAKE_PREFIX_PATH`, or its `lib/pkgconfig` in `PKG_CONFIG_PATH`.
    """
    folder = Path(__file__).resolve().parent
    if not (folder / "lib" / "cmake" / "supple").is_dir():
        raise _core.Error(
            "only an installed wheel carries the VM's library; in a checkout, get it with "
            "'cmake --install build --component vm --prefix FOLDER'"
        )
    return folder

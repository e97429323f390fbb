# What a wheel holds beside the Python sources.

# pip hides the warning that a missing OpenMP gives in other builds.
get_directory_property(has_openmp DIRECTORY src DEFINITION OpenMP_FOUND)
if(LANEWISE_OPENMP AND NOT has_openmp)
  message(FATAL_ERROR "The compiler has no OpenMP, so every call would use one thread. Install it "
    "(libomp for Clang), or pass -Ccmake.define.LANEWISE_OPENMP=OFF to pip.")
endif()

add_subdirectory(python)
include(cmake/bundle_libgomp.cmake)

# The library stays a file of its own, for C programs, ctypes and frameworks that load it by path.
include(cmake/package.cmake)
lanewise_install_package(lanewise lanewise/include lanewise/cmake lanewise)

# The extension module. scikit-build-core builds it, and installs into the wheel.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# NumPy is asked directly: CMake's own search can find another environment's headers.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import numpy; print(numpy.get_include())"
  OUTPUT_VARIABLE numpy_include_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

Python_add_library(_core MODULE
  extension/arguments.c
  extension/call.c
  extension/device_array.c
  extension/device_kind.c
  extension/devices.c
  extension/errors.c
  extension/layout.c
  extension/mean_var.c
  extension/module.c
  extension/norm.c
  extension/numpy_kind.c
  extension/numpy_memory.c
  extension/object_lock.c
  extension/objects.c
  extension/read_arrays.c
  extension/read_axes.c
  extension/read_values.c
  extension/rope.c
  extension/rotation.c
  extension/runtime.c
  extension/softmax.c
  extension/torch_api.c
  extension/torch_kind.c
  extension/torch_record.c
  extension/torch_route.c
  extension/torch_shortcuts.c
  extension/welford.c)
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(_core SYSTEM PRIVATE "${numpy_include_dir}")
target_link_libraries(_core PRIVATE lanewise ${CMAKE_DL_LIBS})

# A small call is a few dozen tiny functions, which are worth inlining across files.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_inline_across_files LANGUAGES C)

set_target_properties(_core PROPERTIES
  C_VISIBILITY_PRESET hidden
  INSTALL_RPATH "$ORIGIN"
  INTERPROCEDURAL_OPTIMIZATION ${can_inline_across_files}
  SUFFIX ".abi3.so")

install(TARGETS _core LIBRARY DESTINATION lanewise)

include(CMakePackageConfigHelpers)

# Installs the headers and the libraries that follow the directories, with a CMake package and a
# pkg-config file. None of them names the prefix, so the installed tree may be moved.
function(lanewise_install_package library_directory include_directory package_directory)
  install(DIRECTORY include/ DESTINATION ${include_directory})
  install(TARGETS ${ARGN} EXPORT lanewise
    LIBRARY DESTINATION ${library_directory}
    ARCHIVE DESTINATION ${library_directory}
    INCLUDES DESTINATION ${include_directory})

  install(EXPORT lanewise NAMESPACE lanewise:: FILE lanewiseConfig.cmake
    DESTINATION ${package_directory})
  write_basic_package_version_file(lanewiseConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/lanewiseConfigVersion.cmake DESTINATION ${package_directory})

  cmake_path(ABSOLUTE_PATH library_directory BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  cmake_path(ABSOLUTE_PATH include_directory BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE to)
  file(RELATIVE_PATH libdir_to_includedir ${from} ${to})
  configure_file(cmake/lanewise.pc.in lanewise.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/lanewise.pc DESTINATION ${library_directory}/pkgconfig)
endfunction()

# Installs the C library, shared and static.
include(GNUInstallDirs)
include(cmake/package.cmake)

# Spells what the static library was linked with as linker flags. Its user needs this compiler's
# OpenMP runtime, which a find_package in a project with another compiler, or no C, would not give.
function(lanewise_link_flags result)
  get_target_property(libraries lanewise_static LINK_LIBRARIES)
  get_directory_property(openmp DIRECTORY src DEFINITION OpenMP_C_LIBRARIES)
  list(TRANSFORM libraries REPLACE "^Threads::Threads$" pthread)
  list(TRANSFORM libraries REPLACE "^OpenMP::OpenMP_C$" "${openmp}")
  set(flags)
  foreach(library IN LISTS libraries)
    cmake_path(GET library PARENT_PATH folder)
    cmake_path(GET library FILENAME file)
    if(TARGET "${library}")
      message(FATAL_ERROR "Link Lanewise with the file of ${library}: its users lack that target")
    elseif(library MATCHES "^-")
      list(APPEND flags ${library})
    elseif(NOT folder)
      list(APPEND flags -l${library})
    elseif(folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES AND file MATCHES "^lib(.+)\\.(a|so)$")
      list(APPEND flags -l${CMAKE_MATCH_1})
    else()
      list(APPEND flags -L${folder} -l:${file})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES flags)
  set(${result} ${flags} PARENT_SCOPE)
endfunction()

lanewise_link_flags(link_flags)
get_target_property(in_this_build lanewise_static INTERFACE_LINK_LIBRARIES)
set_target_properties(lanewise_static PROPERTIES INTERFACE_LINK_LIBRARIES
  "$<BUILD_INTERFACE:${in_this_build}>;$<INSTALL_INTERFACE:${link_flags}>")

list(JOIN link_flags " " libs_private) # for lanewise.pc
lanewise_install_package(${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR}
  ${CMAKE_INSTALL_LIBDIR}/cmake/lanewise lanewise lanewise_static)

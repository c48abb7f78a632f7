# CPack reads this once for each kind of package. The tarball carries the shared libraries that kiln needs.
if(CPACK_GENERATOR STREQUAL TGZ)
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_folder)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${build_folder} kiln bundled /)
endif()

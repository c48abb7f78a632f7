# What `cmake --install`, CPack and the wheel hold. The components:
#   kiln      the libraries, the command, the headers, and the files that find them
#   bundled   the shared libraries that those need, for the tarball; the .deb depends on Debian's instead
#   python    the module, with libkiln and what that needs
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME kiln)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_target_properties(kiln kiln_runtime_library PROPERTIES INSTALL_RPATH $ORIGIN/bundled)
set_target_properties(kiln_cli PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${bin_to_lib};$ORIGIN/${bin_to_lib}/bundled")
# A path that installing has to rewrite is padded with empty entries, which make the loader search the current folder.
set_target_properties(kiln kiln_runtime_library kiln_cli kiln_worker PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS kiln kiln_runtime_library EXPORT kiln RUNTIME_DEPENDENCY_SET bundled
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS kiln_cli RUNTIME_DEPENDENCY_SET bundled)
install(TARGETS kiln_worker RUNTIME DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/kiln TYPE INCLUDE)
install(DIRECTORY docs examples TYPE DOC)
install(EXPORT kiln NAMESPACE kiln:: FILE kiln-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config-version.cmake DESTINATION ${package_folder})
foreach(library kiln kiln_runtime)
  configure_file(cmake/kiln.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# kiln_install_bundled(SET FOLDER COMPONENT) installs the libraries of a dependency set, but for the system's own.
function(kiln_install_bundled set folder component)
  install(RUNTIME_DEPENDENCY_SET ${set} PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|pthread|gcc_s|stdc\\+\\+)\\.so)"
          POST_EXCLUDE_REGEXES libkiln LIBRARY DESTINATION ${folder}/bundled COMPONENT ${component} EXCLUDE_FROM_ALL)
endfunction()

# kiln_install_notices(FOLDER OPTION...) installs the list of what kiln links, with the licences of Debian's packages.
function(kiln_install_notices folder)
  install(FILES NOTICES.md DESTINATION ${folder} ${ARGN})
  foreach(package llvm-19-dev libfmt-dev nlohmann-json3-dev libxxhash-dev libdlpack-dev libtbb-dev libcli11-dev libpng-dev
                  zlib1g-dev libzstd-dev opencl-c-headers)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION ${folder}/licenses RENAME ${package} OPTIONAL ${ARGN})
  endforeach()
  install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION ${folder}/licenses OPTIONAL ${ARGN})
endfunction()

kiln_install_bundled(bundled ${CMAKE_INSTALL_LIBDIR} bundled)
kiln_install_notices(${CMAKE_INSTALL_DOCDIR})

if(KILN_PYTHON)
  set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
  install(TARGETS kiln_python kiln RUNTIME_DEPENDENCY_SET wheel LIBRARY DESTINATION kiln NAMELINK_SKIP ${in_wheel})
  install(TARGETS kiln_worker RUNTIME DESTINATION kiln ${in_wheel})
  kiln_install_bundled(wheel kiln python)
  kiln_install_notices(kiln ${in_wheel})
  install(FILES ${KILN_NANOBIND_LICENSE} DESTINATION kiln/licenses RENAME nanobind ${in_wheel})
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_CONTACT "The kiln maintainers")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/Package.cmake)
  include(CPack)
endif()

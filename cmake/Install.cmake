include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/isobatch)
install(EXPORT isobatchTargets NAMESPACE isobatch:: DESTINATION ${package_dir})
configure_package_config_file(cmake/isobatchConfig.cmake.in isobatchConfig.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(isobatchConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/isobatchConfig.cmake
              ${PROJECT_BINARY_DIR}/isobatchConfigVersion.cmake DESTINATION ${package_dir})

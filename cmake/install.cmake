# What `cmake --install` adds to the binaries. In a wheel, the prefix is the Python package.

include(CMakePackageConfigHelpers)

if(INGOT_RUNTIME_ONLY)
  set(headers abi.h checkpoint.h format.h runtime.h trainer.h)
  list(TRANSFORM headers PREPEND include/ingot/)
  install(FILES ${headers} DESTINATION include/ingot)
else()
  install(DIRECTORY include/ingot DESTINATION include)
endif()

install(EXPORT ingot NAMESPACE ingot:: FILE ingotConfig.cmake DESTINATION lib/cmake/ingot)
write_basic_package_version_file(ingotConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/ingotConfigVersion.cmake" DESTINATION lib/cmake/ingot)

if(SKBUILD)
  install(FILES python/_ingot_launcher.py DESTINATION "${SKBUILD_PLATLIB_DIR}")
  return()
endif()
install(FILES LICENSE DESTINATION share/doc/ingot)
if(NOT INGOT_RUNTIME_ONLY)
  install(DIRECTORY python/ingot/_worker DESTINATION share/ingot PATTERN __pycache__ EXCLUDE)
endif()

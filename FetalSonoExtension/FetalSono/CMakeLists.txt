file(GLOB library RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS FetalSonoLib/*.py)
file(GLOB forms RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS Resources/UI/*.ui)

slicerMacroBuildScriptedModule(
  NAME FetalSono
  SCRIPTS FetalSono.py ${library}
  RESOURCES Resources/Icons/FetalSono.png ${forms}
  WITH_GENERIC_TESTS
  )

# The core and its ONNX files, laid out as in a checkout, so that it finds its bundles in the same way.
file(GLOB_RECURSE core RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/fetalsono/*)
list(FILTER core EXCLUDE REGEX "__pycache__")
file(GLOB bundle_files RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/monai_bundles/*/LICENSE
  ${PROJECT_SOURCE_DIR}/monai_bundles/*/configs/metadata.json
  ${PROJECT_SOURCE_DIR}/monai_bundles/*/models/*.onnx
  )
list(APPEND core LICENSE pyproject.toml ${bundle_files})

set(built_core ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}/FetalSonoLib/core)
foreach(file IN LISTS core)
  configure_file(${PROJECT_SOURCE_DIR}/${file} ${built_core}/${file} COPYONLY)
endforeach()
install(
  DIRECTORY ${built_core}
  DESTINATION ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}/FetalSonoLib
  COMPONENT RuntimeLibraries
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT FetalSono.py)
endif()

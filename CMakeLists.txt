cmake_minimum_required(VERSION 3.20.6...3.22.6 FATAL_ERROR)

project(FetalSono)

# Slicer refuses an empty home page. These three are paths in the repository until it has a public address.
set(EXTENSION_HOMEPAGE "docs/slicer.md")
set(EXTENSION_ICONURL "FetalSonoExtension/FetalSono/Resources/Icons/FetalSono.png")
set(EXTENSION_SCREENSHOTURLS "docs/images/slicer.png")
set(EXTENSION_CATEGORY "Quantification")
set(EXTENSION_CONTRIBUTORS "The FetalSono contributors")
set(EXTENSION_DESCRIPTION "Fetal ultrasound biometry, with screens of the brain and the first-trimester neck. Research software, not a medical device.")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${PROJECT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${PROJECT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(FetalSonoExtension/FetalSono)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})

cmake_minimum_required(VERSION 3.21)

file(STRINGS include/braze.h version REGEX "define BZ_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(braze VERSION ${version} DESCRIPTION "A just-in-time tensor fusion compiler" LANGUAGES C)

option(BRAZE_WERROR "Treat warnings as errors" OFF)
option(BRAZE_TESTS "Build the test programs" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The interpreter and the host's scalars round each operation, as kernels do.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${BRAZE_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)
# Planning copies many structs of a few hundred bytes, for which x86's string instructions are slow to start.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-mstringop-strategy=libcall>)
endif()

include(GNUInstallDirs)
find_package(OpenMP REQUIRED COMPONENTS C)
set(system_libraries ${OpenMP_C_LIB_NAMES} pthread ${CMAKE_DL_LIBS} m)

# ---- The library ----

file(GLOB device_files CONFIGURE_DEPENDS src/device/*.h src/device/*.cuh)
list(FILTER device_files EXCLUDE REGEX "host.h$")
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} "-DFILES=${device_files}" -DOUTPUT=embedded.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${device_files} cmake/embed.cmake
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c)
add_library(objects OBJECT ${sources} embedded.c)
target_include_directories(objects PUBLIC include PRIVATE src)
target_link_libraries(objects PUBLIC OpenMP::OpenMP_C ${system_libraries})

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)

if(SKBUILD)
  add_subdirectory(python)
  return()
endif()

add_library(braze_shared SHARED $<TARGET_OBJECTS:objects>)
target_link_libraries(braze_shared PRIVATE OpenMP::OpenMP_C ${system_libraries})
set_target_properties(braze_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1 EXPORT_NAME braze)

# One object with its internal names made local, so that they cannot clash with a caller's.
add_custom_command(
  OUTPUT braze.o
  COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:objects> -o braze.o
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden braze.o
  DEPENDS objects $<TARGET_OBJECTS:objects>
  COMMAND_EXPAND_LISTS)
add_library(braze_static STATIC braze.o)
target_link_libraries(braze_static INTERFACE ${OpenMP_C_LIBRARIES} pthread ${CMAKE_DL_LIBS} m)
set_target_properties(braze_static PROPERTIES LINKER_LANGUAGE C EXPORT_NAME static)

foreach(library braze_shared braze_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME braze)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

# ---- The command ----

add_executable(braze ${command_sources})
target_link_libraries(braze PRIVATE braze_static)

if(BRAZE_TESTS)
  add_subdirectory(tests)
endif()

# ---- Installing. Paths are relative, so that the tree can be moved. ----

include(CMakePackageConfigHelpers)
file(RELATIVE_PATH BRAZE_PREFIX_FROM_PC /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(cmake/braze.pc.in braze.pc @ONLY)
write_basic_package_version_file(braze-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS braze_shared braze_static EXPORT braze)
install(TARGETS braze)
install(EXPORT braze NAMESPACE braze:: FILE braze-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/braze)
install(FILES ${PROJECT_BINARY_DIR}/braze-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/braze)
install(FILES ${PROJECT_BINARY_DIR}/braze.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES include/braze.h TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)
install(FILES docs/braze.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

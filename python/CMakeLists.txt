find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)

file(GLOB core_sources CONFIGURE_DEPENDS core/*.c)
Python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI ${core_sources})
target_link_libraries(_core PRIVATE objects)

# The command, which braze/__main__.py starts.
add_executable(braze ${command_sources})
target_link_libraries(braze PRIVATE objects)

install(TARGETS _core braze DESTINATION braze)

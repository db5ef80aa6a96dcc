# The test programs. The pytest suite runs them, from this build and from those with sanitizers.

string(REGEX MATCH "-fsanitize=address" sanitizers "${CMAKE_C_FLAGS}")
add_library(emulator MODULE emulator/driver.c emulator/fibres.c emulator/libraries.c emulator/nvrtc.c)
target_compile_definitions(emulator PRIVATE PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/emulator/prelude.hpp"
                           SANITIZERS="$<IF:$<BOOL:${sanitizers}>,-fsanitize=address$<COMMA>alignment,-O1>")

file(GLOB programs CONFIGURE_DEPENDS c/*.c ../examples/*.c ../benchmarks/*.c)
foreach(source IN LISTS programs)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE braze_static)
endforeach()
target_link_options(embedding PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=strdup,--wrap=posix_memalign)

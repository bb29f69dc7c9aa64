# Read at the start of llama.cpp's own project. Nearly all run time is spent in ggml and
# nearly all compile time outside it, so only ggml is fully optimised.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
cmake_language(DEFER CALL target_compile_options ggml-base PRIVATE -O3)
cmake_language(DEFER CALL target_compile_options ggml-cpu PRIVATE -O3)

# One small file for each model family, all with the same heavy headers: compile them in groups.
function(group_model_sources)
    # The Gemma files reuse the names of static functions, so they stay single too.
    file(GLOB core "${CMAKE_SOURCE_DIR}/src/*.cpp" "${CMAKE_SOURCE_DIR}/src/models/gemma*.cpp")
    set_source_files_properties(${core} TARGET_DIRECTORY llama PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    set_target_properties(llama PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 24)
endfunction()
cmake_language(DEFER CALL group_model_sources)

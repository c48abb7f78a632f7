# test_examples.py runs it.
add_executable(example_autoencoder ${PROJECT_SOURCE_DIR}/examples/autoencoder.cpp)
target_link_libraries(example_autoencoder PRIVATE kiln)
kiln_warnings(example_autoencoder)

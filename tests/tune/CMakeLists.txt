# The tests beside this are in Python, and start this program in place of kiln-worker.
add_executable(faulty_worker faulty_worker.cpp)
target_include_directories(faulty_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(faulty_worker PRIVATE kiln)
kiln_warnings(faulty_worker)

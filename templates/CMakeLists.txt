kiln_layer(templates kiln_ir)

# The files of each folder share all their headers, which take longer to compile than their own code does.
foreach(folder blocked contraction scatter)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(kiln_templates PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
set_target_properties(kiln_templates PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

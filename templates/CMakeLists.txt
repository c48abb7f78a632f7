kiln_layer(templates kiln_ir)

# These files share all their headers, which take longer to compile than their own code does.
file(GLOB contraction CONFIGURE_DEPENDS contraction/*.cpp)
target_sources(kiln_templates PRIVATE ${contraction})
set_source_files_properties(${contraction} PROPERTIES UNITY_GROUP contraction)
set_target_properties(kiln_templates PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

# What a user runs, without the tests.
add_custom_target(product)
add_dependencies(product gpuprof libgpuprof)
if(TARGET libgpuinject)
  add_dependencies(product libgpuinject)
endif()

ingot_library(graph USES core SOURCES
  access.cpp builder.cpp builder_control.cpp builder_views.cpp clone.cpp dim.cpp fold.cpp gpu_support.cpp graph.cpp
  kernel.cpp limits.cpp notation.cpp ops.cpp print.cpp rewrite.cpp scalar.cpp verify.cpp)

ingot_test(graph SOURCES access_test.cpp dim_test.cpp LINK ingot_graph)

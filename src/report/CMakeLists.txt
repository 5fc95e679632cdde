shardplan_layer(report
  SOURCES activity.cc blocks.cc entries.cc fused_nodes.cc json.cc layer_groups.cc layout_svg.cc layout_text.cc
          listing.cc named_layouts.cc page.cc parameters.cc plan_html.cc plan_text.cc reasons.cc
          redistribution_html.cc repeats.cc summary.cc trace.cc ${CMAKE_CURRENT_BINARY_DIR}/web_files.cc
  USES program
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# The pages' own files go into the library as strings.
foreach(name page.html page.css common.js charts.js layers.js plan.js redistribution.js)
  file(READ web/${name} text)
  string(APPEND WEB_FILES "{\"${name}\", R\"web(${text})web\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS web/${name})
endforeach()
configure_file(web_files.cc.in web_files.cc @ONLY)

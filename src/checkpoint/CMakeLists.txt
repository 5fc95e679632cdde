shardplan_layer(checkpoint
  SOURCES file.cc file_names.cc folder.cc layout_files.cc layout_list.cc layouts.cc matching.cc placement.cc
          reshard.cc safetensors.cc shards.cc source.cc staging.cc stream.cc transfer.cc
  USES export
  PRIVATE shardplan::parallel $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> Threads::Threads ZLIB::ZLIB)

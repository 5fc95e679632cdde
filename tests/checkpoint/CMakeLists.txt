shardplan_test(checkpoint SOURCES reshard_test.cc
  LIBRARIES shardplan::checkpoint nlohmann_json::nlohmann_json ZLIB::ZLIB)

shardplan_test(checkpoint SOURCES reshard_test.cc
  LIBRARIES shardplan::checkpoint shardplan::parallel nlohmann_json::nlohmann_json ZLIB::ZLIB)

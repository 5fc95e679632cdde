// Runs the program as a user would, in a scratch folder.
#pragma once

#include <sys/wait.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "common/read_file.h"
#include "common/sanitizers.h"
#include "shardplan/kernels/npy.h"
#include "support.h"

namespace shardplan {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;

class Cli : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "shardplan-XXXXXX";
    folder = mkdtemp(name.data());
    fs::copy(SHARDPLAN_SOURCE "/examples/kmeans.json", folder);
  }
  void TearDown() override { fs::remove_all(folder); }

  // Returns the exit status, and keeps what was printed.
  int run(const std::string& arguments) {
    const int status = std::system(fmt::format("cd '{}' && {} '{}' {} >.out 2>.err", folder.string(),
                                               launcher, SHARDPLAN_PROGRAM, arguments)
                                       .c_str());
    out = read_file(folder / ".out");
    err = read_file(folder / ".err");
    fs::remove(folder / ".out");
    fs::remove(folder / ".err");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  Json json(const std::string& arguments) {
    EXPECT_EQ(run(arguments + " --json"), 0) << err;
    return Json::parse(out);
  }

  void write(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder / name, std::ios::binary) << bytes;
  }
  void write(const std::string& name, const Array& array) const {
    write(name, npy_header(array) + std::string(array.data<char>(), array.byte_size()));
  }

  void write_look_up(const std::string& output) const {
    write(
        "look.json",
        Json{{"inputs", {{"t", {{"shape", {5}}}}, {"i", {{"shape", {2}}, {"dtype", "int64"}}}}},
             {"nodes", {{{"op", "Gather"}, {"name", "look"}, {"inputs", {"t", "i"}}, {"outputs", {output}}}}},
             {"outputs", Json::array({output})}}
            .dump());
    write("t.npy", Array::of(DType::kFloat32, {5}, {10, 20, 30, 40, 50}));
    write("i.npy", Array::of_integers(DType::kInt64, {2}, {-1, 1}));
  }

  std::string launcher;  // What comes before the program.
  fs::path folder;
  std::string out;
  std::string err;
};

}  // namespace shardplan

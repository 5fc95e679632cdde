// The command under mpirun.
#include "cli/fixture.h"

namespace shardplan {
namespace {

#ifdef SHARDPLAN_MPIRUN

class Mpirun : public Cli {
 protected:
  void on(int processes) { launcher = fmt::format("timeout 60 {} -n {}", SHARDPLAN_MPIRUN, processes); }
  // The second of three processes first does something of its own.
  void on_three_where_one(const std::string& does) {
    on(3);
    launcher += fmt::format(R"( sh -c '[ $OMPI_COMM_WORLD_RANK != 1 ] || {}; exec "$0" "$@"')", does);
  }

  void expect_one_message(const std::string& arguments, int status, const std::string& message) {
    EXPECT_EQ(run(arguments), status) << err;
    EXPECT_THAT(err, HasSubstr(message));
    EXPECT_EQ(err.find("shardplan: "), err.rfind("shardplan: ")) << err;
    EXPECT_THAT(err, testing::Not(HasSubstr("MPI_ABORT")));
    EXPECT_EQ(out, "");
  }
};

TEST_F(Mpirun, PlansForItsProcessesAndMatchesTheSimulator) {
  write_look_up("y");
  const std::string arguments = "run look.json --search random --seed 3 --input i=i.npy --output-dir ";
  const Json simulated = json(arguments + "simulated --devices 3");
  on(3);
  const Json real = json(arguments + "real --message-limit 8B");
  EXPECT_EQ(std::ranges::count(err, '\n'), 1) << err;
  EXPECT_EQ(real["processes"], 3);
  EXPECT_GT(real["measured"]["seconds"], 0);
  for (const char* key : {"peak_bytes", "received_bytes"})
    EXPECT_EQ(real["measured"][key], simulated["measured"][key]);
  EXPECT_EQ(read_file(folder / "real/y.npy"), read_file(folder / "simulated/y.npy"));
}

TEST_F(Mpirun, RunsAPlanFileOnJustAsManyProcesses) {
  on(2);
  write_look_up("y");
  json("plan look.json --mesh x=2@7,4 --pin 't=[x]' -o k.plan");
  EXPECT_EQ(json("run k.plan --verify")["verified"], true);
  on(3);
  expect_one_message("run k.plan", 2, "the plan is for 2 devices, so it needs mpirun -n 2, not 3");
  expect_one_message("run kmeans.json", 2, "needs mpirun -n 8, not 3");
}

TEST_F(Mpirun, CalibratesAClusterThatPlansAccept) {
  EXPECT_EQ(run("calibrate"), 2);
  EXPECT_THAT(err, HasSubstr("mpirun -n 2"));
  on(2);
  const Json cluster = json("calibrate -o c.json");
  EXPECT_EQ(cluster, Json::parse(read_file(folder / "c.json")));
  EXPECT_EQ(cluster["levels"].size(), 1);
  write_look_up("y");
  const Json report = json("run look.json --cluster c.json --verify --trace t.json");
  EXPECT_EQ(report["cluster"], "calibrated");
  EXPECT_EQ(Json::parse(read_file(folder / "t.json"))["otherData"]["devices_shown"], 2);
}

TEST_F(Mpirun, ABadIndexInOneShardEndsAll) {
  write_look_up("y");
  write("i.npy", Array::of_integers(DType::kInt64, {2}, {1, 5}));
  on(2);
  expect_one_message(
      "run look.json --mesh x=2 --search propagate --pin 'i=[x]' --pin 't=[-]' --input t=t.npy --input "
      "i=i.npy",
      1, "rank 1: look.json: node 'look' (Gather): index 5 is out of range");
}

TEST_F(Mpirun, AFileThatOneProcessLacksEndsAll) {
  write_look_up("y");
  fs::create_directory(folder / "elsewhere");
  on_three_where_one("cd elsewhere");
  expect_one_message("run look.json --input t=t.npy --input i=i.npy", 2, "rank 1: cannot read t.npy");
}

TEST_F(Mpirun, ProcessesThatCannotReachEachOtherSaySo) {
  on(2);
  launcher += " --mca pml ob1 --mca btl self";
  EXPECT_NE(run("run kmeans.json"), 0);
  EXPECT_THAT(err, HasSubstr("MPI"));
}

TEST_F(Mpirun, WhatAllGetWrongIsSaidOnce) {
  on(3);
  expect_one_message("run kmeans.json --input points=gone.npy", 2, "cannot read gone.npy");
  EXPECT_EQ(run("run kmeans.json --nonsense"), 2);
  EXPECT_THAT(err, HasSubstr("--nonsense"));
  EXPECT_EQ(err.find("--nonsense"), err.rfind("--nonsense"));
}

TEST_F(Mpirun, RunningOutOfMemoryEndsAll) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer cannot start under a cap on memory";
  write("wide.json", R"({"inputs": {"a": {"shape": [3, 4]}}, "outputs": ["y"], "layouts": {"wide": "[x,-]"},
        "nodes": [{"op": "Tile", "inputs": ["a"], "outputs": ["wide"], "attrs": {"repeats": [1, 33554432]}},
                  {"op": "ReduceMax", "inputs": ["wide"], "outputs": ["y"], "attrs": {"axes": [1]}}]})");
  write("a.npy", Array::of(DType::kFloat32, {3, 4}, std::vector<double>(12, 1)));
  on_three_where_one("ulimit -d 500000");
  expect_one_message("run wide.json --mesh x=3 --input a=a.npy", 1, "rank 1: wide.json: out of memory");
}

TEST_F(Mpirun, ARunThatTheHostCannotHoldIsRefused) {
  write("huge.json",
        R"({"inputs": {"a": {"shape": [1048576, 1048576]}}, "outputs": ["y"], "layouts": {"a": "[x,-]"},
        "nodes": [{"op": "ReduceMax", "inputs": ["a"], "outputs": ["y"], "attrs": {"axes": [1]}}]})");
  on(2);
  expect_one_message("run huge.json --mesh x=2 --memory 100TiB", 1, "running 2 devices takes about 4.00 TiB");
}

#else

TEST_F(Cli, ABuildWithoutMpiSaysSoUnderMpirun) {
  launcher = "OMPI_COMM_WORLD_RANK=0";
  EXPECT_EQ(run("run kmeans.json"), 2);
  EXPECT_THAT(err, HasSubstr("this build has no MPI"));
}

#endif

}  // namespace
}  // namespace shardplan

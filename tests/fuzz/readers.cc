#include "fuzz/readers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <sstream>

#include "checkpoint/layout_list.h"
#include "common/json.h"
#include "fuzz/seeds.h"
#include "shardplan/executor/training.h"
#include "shardplan/export/export.h"
#include "shardplan/export/mindspore.h"
#include "shardplan/frontend/frontend.h"
#include "shardplan/kernels/npy.h"
#include "shardplan/planner/planner.h"
#include "shardplan/report/html.h"
#include "shardplan/report/report.h"
#include "shardplan/report/trace.h"
#include "shardplan/solver/iopddl.h"
#include "shardplan/solver/solver.h"

namespace shardplan::fuzz {
namespace {

// Larger inputs are read, but using them would take too long.
constexpr int64_t kMostDevicesUsed = 64;
constexpr size_t kMostNodesPlanned = 200;
constexpr double kMostElementsRun = 1e5;

const Shape kParameterShape = {24, 8};

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

// For what follows from an input that was accepted.
void must_work(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    throw std::logic_error(std::string("accepted, and then: ") + error.what());
  }
}

bool works(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A file in memory, which holds these bytes until the next call.
std::filesystem::path as_file(const std::string& bytes) {
  static const int descriptor = memfd_create("input", MFD_CLOEXEC);
  expect(
      ftruncate(descriptor, 0) == 0 && pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
      "cannot write the input");
  return fmt::format("/proc/self/fd/{}", descriptor);
}

void check_layout(const TensorLayout& layout) {
  must_work([&] {
    expect(Mesh::parse(to_string(layout.mesh())) == layout.mesh(), "the mesh does not read back");
    for (const Notation notation : {Notation::kNative, Notation::kMindSpore}) {
      expect(parse_layout(to_string(layout, notation), layout.shape(), layout.mesh()) == layout,
             "the layout does not read back");
    }
  });
}

bool is_small(const Plan& plan) {
  double elements = 0;
  for (const Graph* graph : {&plan.imported, &plan.graph}) {
    for (const Tensor& tensor : graph->tensors()) {
      double count = 1;
      for (const int64_t extent : tensor.shape) count *= std::max(1.0, static_cast<double>(extent));
      elements += count * static_cast<double>(graph->microbatches);
    }
    // A window may be far larger than what it slides over.
    for (const Node& node : graph->nodes()) {
      if (node.attributes.has("taps") && element_count(node.attributes.integers("taps")) > 1000) return false;
    }
  }
  return elements <= kMostElementsRun;
}

// Weights may be missing, indices out of range, and a plan's two graphs unlike.
void run_if_small(const Plan& plan) {
  Values sources;
  if (!is_small(plan) || !works([&] { sources = gather_sources(plan.imported, {}).values; })) return;
  must_work([&] {
    try {
      if (plan.imported.is_training_step()) take_steps(plan, sources, 2);
      verify(plan, sources, execute(plan, sources));
    } catch (const Failure&) {
      return;
    }
  });
}

void use_graph(const Graph& graph, uint64_t seed) {
  const Mesh mesh = Mesh::parse(graph.mesh.empty() ? "x=2,y=3" : graph.mesh);
  if (graph.nodes().size() > kMostNodesPlanned || mesh.size() > kMostDevicesUsed) return;
  const Plan planned =
      plan(graph, {.mesh = mesh, .memory_bytes = int64_t{1} << 60, .search = Search::kRandom, .seed = seed});
  must_work([&] { run_if_small(parse_plan(serialize_plan(planned))); });
}

void read_notation(const std::string& bytes) {
  std::istringstream lines(bytes);
  std::string mesh, sizes, text;
  std::getline(std::getline(std::getline(lines, mesh), sizes), text, '\0');
  std::istringstream numbers(sizes);
  const Shape shape(std::istream_iterator<int64_t>(numbers), {});
  const TensorLayout layout = parse_layout(text, shape, Mesh::parse(mesh));
  check_layout(layout);
  if (layout.mesh().size() <= kMostDevicesUsed) works([&] { layout_text(layout); });
}

void read_spec(const std::string& bytes) { use_graph(parse_spec(bytes), bytes.size()); }

void read_onnx(const std::string& bytes) {
  use_graph(parse_onnx(bytes, SHARDPLAN_SOURCE "/examples", {.dims = {{"n", 2}}}), bytes.size());
}

void read_plan(const std::string& bytes) {
  const Plan stored = parse_plan(bytes);
  if (stored.program.mesh.size() > kMostDevicesUsed) return;
  // Its totals may overflow.
  stored.forecast();
  must_work([&] {
    const std::string written = serialize_plan(stored);
    expect(serialize_plan(parse_plan(written)) == written, "the plan does not read back");
    plan_text(stored);
    plan_html(stored);
    parse_json(plan_json(stored));
    predicted_trace(stored);
    checkpoint_layouts(stored);
  });
  for (const Target target : {Target::kMindSpore, Target::kDTensor, Target::kJax})
    works([&] { export_plan(stored, target); });
  run_if_small(stored);
}

void read_npy(const std::string& bytes) {
  const auto file_of = [](const Array& array) {
    return npy_header(array) + std::string(array.data<char>(), array.byte_size());
  };
  const std::string written = file_of(parse_npy(bytes));
  must_work([&] {
    expect(peek_npy(bytes, std::ssize(bytes)).has_value(), "its header cannot be read alone");
    expect(file_of(parse_npy(written)) == written, "the array does not read back");
  });
}

void read_safetensors(const std::string& bytes) {
  const auto start_of = [](const Header& header) {
    std::set<std::string> members;
    for (const StoredTensor& tensor : header.tensors) {
      expect(tensor.offset >= 0, "a tensor lies in the header");
      members.insert(tensor_member(tensor));
    }
    std::string all;
    for (const std::string& member : members) all += member;
    return header_bytes(metadata_members(header.metadata), all);
  };
  const Header header = read_header(File::open(as_file(bytes)));
  must_work([&] {
    const std::string start = start_of(header);
    expect(start_of(read_header(File::open(as_file(start + bytes.substr(header.size))))) == start,
           "the header does not read back");
  });
}

void read_instance(const std::string& bytes) {
  const solver::Problem problem = solver::read_iopddl(as_file(bytes));
  must_work([&] {
    const solver::Solution solution = solver::solve(problem, {.threads = 1});
    expect(!solution.fits || solution.lower_bound <= solution.cost, "the bound is above the cost");
    expect(!solution.fits || solution.peak <= problem.memory_limit.value_or(INT64_MAX), "it does not fit");
  });
}

void read_cluster(const std::string& bytes) {
  static const Graph kGraph = parse_spec(R"({"inputs": {"a": {"shape": [64, 64]}}, "outputs": ["y"],
    "nodes": [{"op": "MatMul", "inputs": ["a", "a"], "outputs": ["y"]}], "layouts": {"a": "[x,-]"}, "mesh": "x=4"})");
  const Cluster cluster = Cluster::from_json(bytes);
  must_work([&] {
    expect(Cluster::from_json(cluster.to_json()).to_json() == cluster.to_json(),
           "the cluster does not read back");
  });
  const double seconds = plan(kGraph, {.cluster = cluster}).forecast().seconds;
  expect(std::isfinite(seconds) && seconds > 0, "the step has no time");
}

void read_strategy(const std::string& bytes) {
  const StrategyFile file(bytes);
  for (const std::string& name : file.names()) {
    works([&] { check_layout(file.layout(name, kParameterShape)); });
    works([&] { file.compute_layout(name, file.whole_shape(name, kParameterShape)); });
  }
}

// Or the record of layouts in a shard's header.
void read_layout_list(const std::string& bytes) {
  if (parse_json(bytes).contains("version")) {
    const std::string written = record_of(parse_record(bytes));
    return must_work(
        [&] { expect(record_of(parse_record(written)) == written, "the record does not read back"); });
  }
  const LayoutRules list = parse_layout_list(bytes);
  for (const LayoutRule& rule : list.rules) {
    works([&] {
      const Placement placement = rule.place(rule.shape.value_or(kParameterShape));
      std::ranges::for_each(placement.parts(), check_layout);
      placement.shape_at(0);
    });
  }
}

}  // namespace

std::span<const Reader> readers() {
  static constexpr std::array<Reader, 10> kReaders = {{
      {"notation", read_notation, notation_seeds, text_mutator},
      {"spec", read_spec, spec_seeds, spec_mutator},
      {"onnx", read_onnx, onnx_seeds, onnx_mutator},
      {"plan", read_plan, plan_seeds, plan_mutator},
      {"npy", read_npy, npy_seeds, npy_mutator},
      {"safetensors", read_safetensors, safetensors_seeds, safetensors_mutator},
      {"iopddl", read_instance, iopddl_seeds, json_mutator},
      {"cluster", read_cluster, cluster_seeds, json_mutator},
      {"strategy", read_strategy, strategy_seeds, strategy_mutator},
      {"layouts", read_layout_list, layout_list_seeds, json_mutator},
  }};
  return kReaders;
}

bool accepts(const Reader& reader, const std::string& bytes) {
  return works([&] { reader.read(bytes); });
}

}  // namespace shardplan::fuzz

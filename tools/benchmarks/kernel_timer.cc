// The C++ half of kernels.py: kernel_timer FOLDER KERNEL [ARGUMENT...]
//
// Takes its operands from FOLDER/0.npy, 1.npy and so on, and writes FOLDER/result.npy. Then, for each count
// on standard input, it calls the kernel that often and prints the CPU seconds taken.
#include <algorithm>
#include <ctime>
#include <fstream>
#include <functional>
#include <iostream>
#include <sstream>

#include "shardplan/error.h"
#include "shardplan/kernels/kernels.h"
#include "shardplan/kernels/npy.h"

namespace shardplan {
namespace {

using Numbers = std::vector<int64_t>;

// Returns the values if they are wanted, and otherwise the indices.
Array find_best(const Array& in, int axis, const kernels::Ranking& ranking, bool wants_values) {
  Shape shape = in.shape();
  shape[axis] = ranking.count;
  Array values = wants_values ? Array(in.dtype(), shape) : Array();
  Array indices(DType::kInt64, std::move(shape));
  Array lists(DType::kUInt8, {indices.size() / ranking.count * ranking.list_bytes()});
  kernels::rank(ranking, in, axis, 0, lists.bytes());
  kernels::unpack_lists(ranking, lists.bytes(), axis, wants_values ? &values : nullptr, &indices);
  return std::move(wants_values ? values : indices);
}

// Makes an output of `shape` on every call, as NumPy does.
template <class Kernel>
std::function<Array()> filling(DType dtype, const Shape& shape, const Kernel& kernel) {
  return [=] {
    Array out(dtype, shape);
    kernel(out);
    return out;
  };
}

// Gather along `axis` with a vector of indices.
std::function<Array()> prepare_gather(const Array& table, const Array& indices, int axis) {
  Shape shape = table.shape();
  kernels::Lookup lookup = {.addressed = {{axis, shape[axis], 0}}};
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    lookup.table_dim.push_back(dim == axis ? -1 : dim);
    lookup.index_dim.push_back(dim == axis ? 0 : -1);
  }
  shape[axis] = indices.size();
  return filling(table.dtype(), shape,
                 [&, lookup](Array& out) { kernels::gather(table, indices, lookup, out); });
}

std::function<Array()> prepare_function(const kernels::Function& function,
                                        const std::vector<Array>& operands) {
  std::vector<const Array*> pointers;
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (const Array& operand : operands) {
    pointers.push_back(&operand);
    dtypes.push_back(operand.dtype());
    shapes.push_back(operand.shape());
  }
  return filling(kernels::result_dtype(function, dtypes), broadcast(shapes),
                 [&, pointers](Array& out) { kernels::apply(function, pointers, out); });
}

Numbers parse_numbers(std::span<const std::string> words) {
  Numbers numbers(words.size());
  std::ranges::transform(words, numbers.begin(), [](const std::string& word) { return std::stoll(word); });
  return numbers;
}

std::function<Array()> prepare(const std::string& kernel, const std::vector<Array>& operands,
                               std::span<const std::string> arguments) {
  if (const auto* function = kernels::find_function(kernel)) return prepare_function(*function, operands);
  if (arguments.empty()) throw Error(kernel + " needs arguments");
  if (kernel == "iota") {
    const Shape shape = parse_numbers(arguments.subspan(1));
    return filling(parse_dtype(arguments[0]), shape,
                   [axis = static_cast<int>(shape.size()) - 1](Array& out) { kernels::iota(axis, 0, out); });
  }
  const Array& in = operands.at(0);
  Shape shape = in.shape();
  if (kernel == "cast")
    return filling(parse_dtype(arguments[0]), shape, [&](Array& out) { kernels::cast(in, out); });
  const Numbers numbers = parse_numbers(arguments);
  const int axis = static_cast<int>(numbers[0]);
  if (kernel == "gather") return prepare_gather(in, operands.at(1), axis);
  if (kernel == "argmin")
    return [&, axis] { return find_best(in, axis, {.dtype = in.dtype(), .nan_wins = true}, false); };
  if (kernel == "topk")
    return [&, axis, count = numbers.at(1)] { return find_best(in, axis, {in.dtype(), count, true}, true); };
  if (kernel == "argsort") {
    return filling(DType::kInt64, shape,
                   [&, axis](Array& out) { kernels::sort(in, axis, false, nullptr, &out); });
  }
  if (kernel == "tile") {
    for (size_t dim = 0; dim < shape.size(); ++dim) shape[dim] *= numbers.at(dim);
    return filling(in.dtype(), shape, [&](Array& out) { kernels::tile(in, out); });
  }
  if (kernel == "transpose") {
    for (size_t dim = 0; dim < shape.size(); ++dim) shape[dim] = in.shape()[numbers.at(dim)];
    return filling(in.dtype(), shape, [&, numbers](Array& out) { kernels::transpose(in, numbers, out); });
  }
  if (kernel == "sum" || kernel == "max") {
    const Merge merge = parse_merge(kernel);
    shape[axis] = 1;
    return filling(in.dtype(), shape, [&, merge](Array& out) { kernels::reduce(merge, in, out); });
  }
  throw Error("unknown kernel " + kernel);
}

double cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

double seconds_for(const std::function<Array()>& call, int64_t calls) {
  const double start = cpu_seconds();
  for (int64_t i = 0; i < calls; ++i) call();
  return cpu_seconds() - start;
}

std::string operand_path(const std::string& folder, size_t number) {
  return folder + "/" + std::to_string(number) + ".npy";
}

void save(const Array& array, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  (file << npy_header(array)).write(array.data<char>(), array.byte_size());
}

void run(const std::vector<std::string>& arguments) {
  const std::string& folder = arguments[0];
  std::vector<Array> operands;
  while (std::ifstream file{operand_path(folder, operands.size()), std::ios::binary}) {
    std::ostringstream bytes;
    bytes << file.rdbuf();
    operands.push_back(parse_npy(bytes.str()));
  }
  const auto call = prepare(arguments[1], operands, std::span(arguments).subspan(2));
  save(call(), folder + "/result.npy");
  for (int64_t calls = 0; std::cin >> calls;) std::cout << seconds_for(call, calls) << '\n' << std::flush;
}

}  // namespace
}  // namespace shardplan

int main(int argc, char** argv) {
  try {
    if (argc < 3) throw shardplan::Error("usage: kernel_timer FOLDER KERNEL [ARGUMENT...]");
    shardplan::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

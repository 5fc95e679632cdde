// Matrix products, all as einsums. Their labels are also in the order of MindSpore's device matrix.
#include <algorithm>
#include <cmath>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

// Batch dimensions count up to these, so they line up at the right.
constexpr int64_t kRow = 64, kInner = 65, kColumn = 66;

TensorId multiply(OpCall& op, const Tensors& operands, const Labels& result) {
  const Shape a = op.shape(operands[0]), b = op.shape(operands[1]);
  const auto inner = [&](const Shape& shape, const Labels& labels) {
    return shape[std::ranges::find(labels, kInner) - labels.begin()];
  };
  if (inner(a, op.frame[0]) != inner(b, op.frame[1])) {
    fail("shapes {} and {} do not match: it sums over {} elements of one and {} of the other", to_string(a),
         to_string(b), inner(a, op.frame[0]), inner(b, op.frame[1]));
  }
  return op.einsum({operands[0], operands[1]}, {op.frame[0], op.frame[1]}, result);
}

Tensors matmul(OpCall& op) {
  const int64_t a = op.rank(op.inputs[0]), b = op.rank(op.inputs[1]);
  if (a == 0 || b == 0) fail("it cannot multiply scalars");
  op.frame = {count_up(kInner + 1 - a, kInner + 1), count_up(kRow + 2 - b, kRow)};
  op.frame[1].push_back(kInner);
  Labels result = count_up(kRow + 2 - std::max(a, b), kRow);
  if (a > 1) result.push_back(kRow);
  if (b > 1) {
    op.frame[1].push_back(kColumn);
    result.push_back(kColumn);
  }
  return {multiply(op, op.inputs, result)};
}

Tensors gemm(OpCall& op) {
  if (op.rank(op.inputs[0]) != 2 || op.rank(op.inputs[1]) != 2) {
    fail("it needs two matrices, not {} and {}", to_string(op.shape(op.inputs[0])),
         to_string(op.shape(op.inputs[1])));
  }
  op.frame = {op.attributes.flag("transA") ? Labels{kInner, kRow} : Labels{kRow, kInner},
              op.attributes.flag("transB") ? Labels{kColumn, kInner} : Labels{kInner, kColumn}};
  const Labels result = {kRow, kColumn};
  const double alpha = op.attributes.real("alpha", 1), beta = op.attributes.real("beta", 1);
  return {op.with_room(alpha != 1 || std::abs(beta) > 1, [&](const Tensors& operands) {
    const TensorId product = op.apply("Mul", multiply(op, operands, result), alpha);
    if (!op.has_input(2)) return product;
    broadcast_strides(op.shape(operands[2]), op.shape(product));
    op.frame.emplace_back(result.end() - op.rank(operands[2]), result.end());
    return beta == 0 ? product : op.apply("Add", {product, op.apply("Mul", operands[2], beta)});
  })};
}

// Letters are labelled from kRow up, in the order in which the equation first has them.
Labels labels_of(std::string_view term, const std::string& letters, int64_t ellipsis_rank) {
  Labels labels;
  for (const char c : term) {
    if (c != '*') labels.push_back(kRow + static_cast<int64_t>(letters.find(c)));
    if (c == '*') std::ranges::copy(count_up(kRow - ellipsis_rank, kRow), std::back_inserter(labels));
  }
  return labels;
}

Tensors einsum(OpCall& op) {
  const std::string written = op.attributes.text("equation");
  const auto refuse = [&](const std::string& why) { fail("equation '{}' {}", written, why); };
  std::vector<std::string> terms(1);
  std::string letters;
  bool has_result = false;
  for (size_t at = 0; at < written.size(); ++at) {
    const std::string_view rest = std::string_view(written).substr(at);
    if (!has_result && (rest[0] == ',' || rest.starts_with("->"))) {
      has_result = rest[0] == '-';
      at += has_result ? 1 : 0;
      terms.emplace_back();
    } else if (rest.starts_with("...") && terms.back().find('*') == std::string::npos) {
      terms.back() += '*';
      at += 2;
    } else if (std::isalpha(static_cast<unsigned char>(rest[0])) != 0) {
      const bool repeated = terms.back().find(rest[0]) != std::string::npos;
      if (has_result && (repeated || letters.find(rest[0]) == std::string::npos)) {
        refuse(fmt::format("must have '{}' in an input, and only once in its result", rest[0]));
      }
      terms.back() += rest[0];
      if (!has_result) letters += rest[0];
    } else if (rest[0] != ' ') {
      refuse(fmt::format("cannot be read at '{}'", rest));
    }
  }
  if (!has_result) {
    std::string once;
    std::ranges::copy_if(letters, std::back_inserter(once),
                         [&](char c) { return std::ranges::count(letters, c) == 1; });
    std::ranges::sort(once);
    terms.push_back('*' + once);
  }
  if (terms.size() != op.inputs.size() + 1) refuse(fmt::format("does not have {} inputs", op.inputs.size()));

  int64_t widest = 0;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const int64_t rank = op.rank(op.inputs[i]),
                  ellipsis = std::max<int64_t>(0, rank + 1 - std::ssize(terms[i]));
    op.frame.push_back(labels_of(terms[i], letters, ellipsis));
    if (std::ssize(op.frame[i]) != rank)
      refuse("does not fit the shape " + to_string(op.shape(op.inputs[i])));
    if (terms[i].find('*') != std::string::npos) widest = std::max(widest, ellipsis);
  }
  // One product is one step, unless an operand is first summed on its own.
  const auto is_summed_alone = [&](char letter) {
    const auto has_it = [&](const std::string& term) { return term.find(letter) != std::string::npos; };
    return std::ranges::count_if(terms, has_it) == 1;
  };
  const size_t count = op.inputs.size();
  return {op.with_room(count > 2 || (count == 2 && std::ranges::any_of(letters, is_summed_alone)),
                       [&](const Tensors& operands) {
                         return op.einsum(operands, op.frame, labels_of(terms.back(), letters, widest));
                       })};
}

}  // namespace

OpDefinitions product_ops() {
  return {
      {"MatMul", 2, 2, {}, {}, matmul},
      {"Gemm", 2, 3, {}, {"alpha", "beta", "transA", "transB"}, gemm},
      {"Einsum", 1, kAnyNumber, {}, {"equation"}, einsum},
  };
}

}  // namespace shardplan::frontend

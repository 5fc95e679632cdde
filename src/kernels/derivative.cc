#include "kernels/derivative.h"

#include "kernels/function.h"

namespace shardplan::kernels {
namespace formula {

Term call(const char* function, Term x) { return {x.emitter, x.emitter.apply(function, {x.id})}; }
Term call(const char* function, Term a, Term b) {
  return {a.emitter, a.emitter.apply(function, {a.id, b.id})};
}
Term where(Term test, Term a, Term b) { return {a.emitter, a.emitter.apply("Where", {test.id, a.id, b.id})}; }

}  // namespace formula

bool has_derivative(std::string_view function) {
  const Function* found = find_function(function);
  return found != nullptr && found->derivative != kFlat;
}

int pull_back(Emitter& emitter, std::string_view function, std::span<const int> arguments, size_t index,
              int result, int gradient) {
  if (!has_derivative(function)) return -1;
  const formula::Site site = {
      arguments, index, {emitter, arguments[index]}, {emitter, result}, {emitter, gradient}};
  return find_function(function)->derivative(site).id;
}

}  // namespace shardplan::kernels

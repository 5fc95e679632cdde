// Protobuf parses only whole messages, so the file is first copied field by field, without its weights.
#include "program/plan_outline.h"

#include <array>

#include "plan.pb.h"

namespace shardplan {
namespace {

constexpr uint64_t kLargestKeptValue = 4096;
constexpr std::array kFieldsToValue = {
    int{proto::PlanFile::kPlanFieldNumber}, int{proto::Plan::kImportedFieldNumber},
    int{proto::Graph::kTensorsFieldNumber}, int{proto::Tensor::kValueFieldNumber}};

[[noreturn]] void refuse_damaged() { fail("the plan file is damaged"); }

uint32_t crc_after(uint32_t crc, std::string_view bytes) {
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void append_varint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

class WeightFilter {
 public:
  WeightFilter(FileReader& file, std::string start) : file_(file), piece_(std::move(start)) {}

  std::string filtered_file() {
    std::string out;
    while (has_more()) copy_field(0, out);
    return out;
  }

  // Of the plan as it is in the file.
  uint32_t plan_crc() const { return plan_crc_; }

 private:
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

  bool has_more() {
    if (at_ < piece_.size()) return true;
    piece_.clear();
    at_ = 0;
    return file_.read_more(piece_);
  }

  // At least one byte, and at most so many.
  std::string_view take(uint64_t most) {
    if (!has_more()) refuse_damaged();
    const std::string_view bytes = std::string_view(piece_).substr(at_, most);
    at_ += bytes.size();
    position_ += bytes.size();
    if (is_in_plan_) plan_crc_ = crc_after(plan_crc_, bytes);
    return bytes;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7fu} << shift;
      if (byte < 0x80) return value;
    }
    refuse_damaged();
  }

  void copy(uint64_t size, std::string& out) {
    for (const size_t start = out.size(); out.size() - start < size;)
      out += take(size - (out.size() - start));
  }

  std::string filtered_message(size_t depth, uint64_t size) {
    std::string out;
    is_in_plan_ = true;
    const uint64_t start = position_;
    while (position_ - start < size) copy_field(depth, out);
    is_in_plan_ = depth > 1;
    return out;
  }

  // Of a message that the first `depth` of kFieldsToValue lead to.
  void copy_field(size_t depth, std::string& out) {
    const uint64_t tag = varint(), type = tag & 7;
    if (type == kFixed64 || type == kFixed32) {
      append_varint(tag, out);
      return copy(type == kFixed64 ? 8 : 4, out);
    }
    if (type != kVarint && type != kSized) refuse_damaged();
    uint64_t number = varint();
    const bool leads_on = type == kSized && tag >> 3 == kFieldsToValue[depth];
    const bool is_value = depth + 1 == kFieldsToValue.size();
    if (leads_on && is_value && number > kLargestKeptValue) {
      while (number > 0) number -= take(number).size();
      return;
    }
    append_varint(tag, out);
    if (leads_on && !is_value) {
      const std::string inner = filtered_message(depth + 1, number);
      append_varint(inner.size(), out);
      out += inner;
    } else {
      append_varint(number, out);
      if (type == kSized) copy(number, out);
    }
  }

  FileReader& file_;
  std::string piece_;
  size_t at_ = 0;
  uint64_t position_ = 0;
  bool is_in_plan_ = false;
  uint32_t plan_crc_ = 0;
};

}  // namespace

Plan read_plan_outline(FileReader& file, std::string start) {
  WeightFilter filter(file, std::move(start));
  proto::PlanFile outline;
  if (!outline.ParseFromString(filter.filtered_file()) || outline.crc32() != filter.plan_crc())
    refuse_damaged();
  outline.set_crc32(crc_after(0, outline.plan()));
  return parse_plan(outline.SerializeAsString());
}

}  // namespace shardplan

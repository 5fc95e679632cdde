#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <onnx/onnx_pb.h>

#include <map>

#include "common/read_file.h"
#include "fuzz/mutators.h"

namespace shardplan::fuzz {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;
using MessagePointer = std::unique_ptr<pb::Message>;

// Our own messages are compiled without reflection, so this reads their descriptors.
const pb::Message& own_message(const std::string& name) {
  static pb::DescriptorPool pool;
  static pb::DynamicMessageFactory factory;
  if (pool.FindMessageTypeByName(name) == nullptr) {
    pb::FileDescriptorSet files;
    files.ParseFromString(read_file(SHARDPLAN_DESCRIPTORS));
    for (const pb::FileDescriptorProto& file : files.file()) pool.BuildFile(file);
  }
  return *factory.GetPrototype(pool.FindMessageTypeByName(name));
}

// As much of it as can be read.
MessagePointer parsed(const pb::Message& type, const std::string& bytes) {
  MessagePointer message(type.New());
  message->ParsePartialFromString(bytes);
  return message;
}

// One value of a field. The index is -1 unless it is repeated.
struct Slot {
  pb::Message* message;
  const Field* field;
  int index;

  const pb::Reflection& reflection() const { return *message->GetReflection(); }
  pb::Message& inner() const {
    return index < 0 ? *reflection().MutableMessage(message, field)
                     : *reflection().MutableRepeatedMessage(message, field, index);
  }
  std::string text() const {
    return index < 0 ? reflection().GetString(*message, field)
                     : reflection().GetRepeatedString(*message, field, index);
  }
};

// By the field's full name, so that rare fields are changed as often as common ones.
using Slots = std::map<std::string, std::vector<Slot>>;

void collect_slots(pb::Message& message, Slots& slots) {
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const Field* field : fields) {
    std::vector<Slot>& list = slots[std::string(field->full_name())];
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 0;
    for (int index = field->is_repeated() ? 0 : -1; index < count; ++index) {
      const Slot slot = list.emplace_back(Slot{&message, field, index});
      if (field->cpp_type() == Field::CPPTYPE_MESSAGE) collect_slots(slot.inner(), slots);
    }
  }
}

// An index just past the end of a list adds to it.
#define SHARDPLAN_PUT(Type, value)                               \
  if (index < 0) return fields.Set##Type(message, field, value); \
  if (is_new) return fields.Add##Type(message, field, value);    \
  return fields.SetRepeated##Type(message, field, index, value)

class ProtoMutator {
 public:
  ProtoMutator(const pb::Message& type, const Inputs& seeds) : type_(&type) {
    for (const std::string& seed : seeds) collect_slots(*seeds_.emplace_back(parsed(type, seed)), donors_);
  }

  std::string operator()(const std::string& bytes, Random& random) const {
    const MessagePointer message = parsed(*type_, bytes);
    Slots slots;
    collect_slots(*message, slots);
    if (slots.empty()) return one_of(seeds_, random)->SerializePartialAsString();
    Slot slot =
        one_of(std::next(slots.begin(), static_cast<ptrdiff_t>(random() % slots.size()))->second, random);
    // Fields that hold their default are not listed.
    if (one_in(5, random)) {
      const pb::Descriptor& type = *slot.message->GetDescriptor();
      slot.field = type.field(static_cast<int>(random() % type.field_count()));
      slot.index = slot.field->is_repeated() ? size_of(slot) : -1;
      put(slot, slots, random);
    } else {
      change(slot, slots, random);
    }
    return message->SerializePartialAsString();
  }

 private:
  static int size_of(const Slot& slot) { return slot.reflection().FieldSize(*slot.message, slot.field); }

  void change(Slot slot, const Slots& own, Random& random) const {
    if (one_in(12, random)) return slot.reflection().ClearField(slot.message, slot.field);
    if (slot.index < 0 || one_in(2, random)) return put(slot, own, random);
    const int size = size_of(slot);
    if (one_in(3, random)) return put({slot.message, slot.field, size}, own, random);
    slot.reflection().SwapElements(slot.message, slot.field, slot.index, std::min(slot.index + 1, size - 1));
    if (one_in(2, random)) slot.reflection().RemoveLast(slot.message, slot.field);
  }

  static int64_t integer_in(const Slot& slot) {
    const auto& [message, field, index] = slot;
    const pb::Reflection& fields = slot.reflection();
    if (field->cpp_type() == Field::CPPTYPE_INT32)
      return index < 0 ? fields.GetInt32(*message, field) : fields.GetRepeatedInt32(*message, field, index);
    if (field->cpp_type() != Field::CPPTYPE_INT64) return 1;
    return index < 0 ? fields.GetInt64(*message, field) : fields.GetRepeatedInt64(*message, field, index);
  }

  // Takes a new value from the same field elsewhere, in this input or in a seed, or makes one up.
  void put(const Slot& slot, const Slots& own, Random& random) const {
    const auto& [message, field, index] = slot;
    const pb::Reflection& fields = slot.reflection();
    const bool is_new = index >= 0 && index == size_of(slot);
    const Slots& source = one_in(2, random) ? own : donors_;
    const auto alike = source.find(std::string(field->full_name()));
    const Slot* donor = alike != source.end() ? &one_of(alike->second, random) : nullptr;
    const int64_t integer = donor != nullptr && one_in(3, random)
                                ? integer_in(*donor)
                                : odd_integer(is_new ? 1 : integer_in(slot), random);
    switch (field->cpp_type()) {
      case Field::CPPTYPE_INT32:
        SHARDPLAN_PUT(Int32, static_cast<int32_t>(integer));
      case Field::CPPTYPE_INT64:
        SHARDPLAN_PUT(Int64, integer);
      case Field::CPPTYPE_UINT32:
        SHARDPLAN_PUT(UInt32, static_cast<uint32_t>(integer));
      case Field::CPPTYPE_UINT64:
        SHARDPLAN_PUT(UInt64, integer);
      case Field::CPPTYPE_DOUBLE:
        SHARDPLAN_PUT(Double, odd_real(random));
      case Field::CPPTYPE_FLOAT:
        SHARDPLAN_PUT(Float, static_cast<float>(odd_real(random)));
      case Field::CPPTYPE_BOOL:
        SHARDPLAN_PUT(Bool, !one_in(3, random));
      case Field::CPPTYPE_ENUM:
        SHARDPLAN_PUT(EnumValue, static_cast<int>(random() % (field->enum_type()->value_count() + 1)));
      case Field::CPPTYPE_STRING: {
        std::string text = donor != nullptr ? donor->text() : "";
        if (one_in(3, random)) text = mutate_text(is_new ? text : slot.text(), {text}, random);
        // Protobuf would refuse the whole message if this were not UTF-8.
        if (field->type() == Field::TYPE_STRING) std::erase_if(text, [](char c) { return (c & 0x80) != 0; });
        SHARDPLAN_PUT(String, text);
      }
      case Field::CPPTYPE_MESSAGE: {
        const std::string bytes = donor != nullptr ? donor->inner().SerializePartialAsString() : "";
        (is_new ? *fields.AddMessage(message, field) : slot.inner()).ParsePartialFromString(bytes);
      }
    }
  }

  const pb::Message* type_;
  std::vector<std::shared_ptr<pb::Message>> seeds_;
  Slots donors_;
};

#undef SHARDPLAN_PUT

Slot field_named(pb::Message& message, const std::string& name) {
  return {&message, message.GetDescriptor()->FindFieldByName(name), -1};
}

}  // namespace

Mutator onnx_mutator(const Inputs& seeds) {
  return ProtoMutator(onnx::ModelProto::default_instance(), seeds);
}

Mutator plan_mutator(const Inputs& seeds) {
  const pb::Message& file_type = own_message("shardplan.proto.PlanFile");
  Inputs plans;
  plans.reserve(seeds.size());
  for (const std::string& seed : seeds) plans.push_back(field_named(*parsed(file_type, seed), "plan").text());
  return [&file_type, of_plan = ProtoMutator(own_message("shardplan.proto.Plan"), plans)](
             const std::string& bytes, Random& random) {
    const MessagePointer file = parsed(file_type, bytes);
    const Slot plan = field_named(*file, "plan"), seal = field_named(*file, "crc32");
    const std::string changed = of_plan(plan.text(), random);
    plan.reflection().SetString(file.get(), plan.field, changed);
    seal.reflection().SetUInt32(file.get(), seal.field,
                                crc32_z(0, reinterpret_cast<const Bytef*>(changed.data()), changed.size()));
    return file->SerializeAsString();
  };
}

Mutator strategy_mutator(const Inputs& seeds) {
  Inputs texts, messages;
  for (const std::string& seed : seeds) (seed.starts_with('{') ? texts : messages).push_back(seed);
  return [of_text = json_mutator(texts),
          of_message = ProtoMutator(own_message("shardplan.strategy.ParallelStrategyMap"), messages)](
             const std::string& bytes, Random& random) {
    return bytes.starts_with('{') ? of_text(bytes, random) : of_message(bytes, random);
  };
}

}  // namespace shardplan::fuzz
